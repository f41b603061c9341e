#include "convert/training_state.h"

#include "convert/key_words.h"
#include "data/elements.h"
#include "subject.h"

#include <llvm/ADT/STLExtras.h>

#include <cmath>

namespace metatrace::checkpoint {
namespace {

using llvm::StringRef;

// clang-format off
/// Words that mark an optimizer's state anywhere in a key.
constexpr StringRef kOptimizerWords[] = {
    "optimizer", "optimizers", "optimiser", "optim", "optims", "opt_state", "param_groups", "lr_scheduler",
    "lr_schedulers", "grad_scaler", "loss_scaler", "master_params", "master_weights", "fp32_groups", "fp32_flat_groups",
    "exp_avg", "exp_inf", "momentum_buffer", "square_avg", "acc_delta", "grad_avg", "row_var", "col_var", "mu_product"};
/// The same, but a model's module may be called so too.
constexpr StringRef kOptimizerOrModuleWords[] = {
    "opt", "opts", "adam", "adamw", "sgd", "scheduler", "schedulers", "scaler"};
/// Whole names of counters of any size, and words in the names of single numbers.
constexpr StringRef kCounterNames[] = {"step", "steps", "count", "counts", "counter"};
constexpr StringRef kCounterWords[] = {
    "epoch", "epochs", "iter", "iters", "iteration", "iterations", "timestep", "timesteps", "idx", "num", "n", "total",
    "seen", "tracked", "updates", "tokens", "samples", "lr", "learning_rate", "decay", "momentum", "loss", "best",
    "score", "seed", "version"};
// clang-format on

/// `state.3.sum`, as an optimizer numbers its parameters.
bool isNumberedState(StringRef key) {
  llvm::SmallVector<StringRef> parts;
  moduleOf(key).split(parts, '.', -1, /*KeepEmpty=*/false);
  for (size_t i = 1; i < parts.size(); ++i)
    if (parts[i - 1] == "state" && llvm::all_of(parts[i], llvm::isDigit)) return true;
  return false;
}

}  // namespace

TrainingState::TrainingState(const Checkpoint& checkpoint) : checkpoint_(checkpoint) {
  for (const Entry& entry : checkpoint.metadata().entries()) {
    hasContainers_ |= entry.path.size() > 1;
    if (const size_t start = entry.key.find("param_groups"); start != std::string::npos)
      optimizers_.insert(entry.key.substr(0, start));
  }
}

bool TrainingState::isOptimizers(const Entry& entry) const {
  const std::string_view key = entry.key;
  // Whatever stands beside `param_groups` is the optimizer's, but at the top only `state` is sure to be.
  if (key.starts_with("state.") && optimizers_.contains("")) return true;
  for (size_t dot = key.find('.'); dot != std::string_view::npos; dot = key.find('.', dot + 1))
    if (optimizers_.contains(key.substr(0, dot + 1))) return true;
  if (hasWord(key, kOptimizerWords)) return true;
  const StringRef name = lastPart(key);
  return (hasWord(moduleOf(key), kOptimizerOrModuleWords) || isNumberedState(key)) && name != "weight" &&
         name != "bias";
}

bool TrainingState::isCounter(const Entry& entry, DType target) const {
  constexpr double kCountedInBFloat16 = 256;
  if (!entry.tensor || entry.tensor->requiresGrad) return false;
  const StringRef name = lastPart(entry.key);
  if (llvm::is_contained(kCounterNames, name)) return true;
  const Box whole = Box::whole(entry.tensor->sizes);
  if (whole.volume() != 1) return false;
  if (hasWord(name, kCounterNames) || hasWord(name, kCounterWords)) return true;
  if (whole.sizes.empty() && hasContainers_ && entry.path.size() == 1) return true;
  if (!checkpoint_.whyNoData(entry).empty()) return false;
  // Under any other name, a large whole number was not learned. One that the cast would refuse is left to that.
  double value = 0;
  double narrowed = 0;
  checkpoint_.stream(entry, whole, DType::Float64,
                     [&](std::string_view bytes) { std::memcpy(&value, bytes.data(), sizeof(value)); });
  try {
    cast(reinterpret_cast<const char*>(&value), DType::Float64, reinterpret_cast<char*>(&narrowed), target, 1);
  } catch (const OutOfRange&) {
    return false;
  }
  return value >= kCountedInBFloat16 && std::isfinite(value) && value == std::trunc(value);
}

}  // namespace metatrace::checkpoint
