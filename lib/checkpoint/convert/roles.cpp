#include "convert/roles.h"

#include "data/elements.h"
#include "plan/boxes.h"

#include <llvm/ADT/STLExtras.h>
#include <llvm/ADT/StringExtras.h>
#include <llvm/ADT/StringMap.h>

#include <cmath>

namespace metatrace::checkpoint {
namespace {

using llvm::StringRef;

/// Words that mark an optimizer's state anywhere in a key.
constexpr StringRef kOptimizerWords[] = {
    "optimizer",    "optimizers",      "optimiser",     "optim",       "optims",      "opt_state",
    "param_groups", "lr_scheduler",    "lr_schedulers", "grad_scaler", "loss_scaler", "exp_avg",
    "exp_inf",      "momentum_buffer", "square_avg",    "acc_delta",   "grad_avg"};
/// The same, but a model's module may be called so too.
constexpr StringRef kOptimizerOrModuleWords[] = {"opt", "opts",      "adam",       "adamw",
                                                 "sgd", "scheduler", "schedulers", "scaler"};
constexpr StringRef kCounterWords[] = {
    "step",    "steps",         "epoch", "epochs", "iter",  "iters",   "iteration", "iterations", "count",
    "counter", "num",           "n",     "total",  "seen",  "tracked", "updates",   "tokens",     "samples",
    "lr",      "learning_rate", "loss",  "best",   "score", "seed",    "version"};
constexpr StringRef kScaleWords[] = {"scale", "scales", "scaling_factor", "zero_point", "zeros", "qzeros", "absmax",
                                     "amax",  "scb",    "quant_map",      "quant_state"};

/// Where the first of the words starts in `text`, between characters that are no letters.
size_t findWord(StringRef text, std::span<const StringRef> words) {
  size_t first = StringRef::npos;
  const std::string lower = text.lower();
  for (const StringRef word : words)
    for (size_t start = lower.find(word); start < first; start = lower.find(word, start + 1))
      if ((start == 0 || !llvm::isAlpha(lower[start - 1])) && !llvm::isAlpha(lower[start + word.size()])) first = start;
  return first;
}

bool hasWord(StringRef text, std::span<const StringRef> words) { return findWord(text, words) != StringRef::npos; }

StringRef lastPart(StringRef key) { return key.substr(key.rfind('.') + 1); }
/// With its dot.
StringRef moduleOf(StringRef key) { return key.drop_back(lastPart(key).size()); }

bool mayBeQuantized(const Entry& entry) {
  if (!entry.tensor || entry.tensor->sizes.empty() || entry.tensor->dtype == DType::Bool) return false;
  const DType dtype = entry.tensor->dtype;
  const StringRef name = lastPart(entry.key);
  if (hasWord(name, kScaleWords)) return false;
  return itemSize(dtype) == 1 || (isInteger(dtype) && (name.contains("weight") || name.contains("packed")));
}

}  // namespace

ScalesOfWeights scalesIn(const Metadata& metadata) {
  llvm::StringMap<std::vector<const Entry*>> byModule;
  // By the key and each of its tails, so that `scales.fc.weight` finds `model.fc.weight`.
  llvm::StringMap<std::vector<const Entry*>> byTail;
  for (const Entry& entry : metadata.entries()) {
    if (!mayBeQuantized(entry)) continue;
    byModule[moduleOf(entry.key)].push_back(&entry);
    for (StringRef tail = entry.key; !tail.empty(); tail = tail.split('.').second) byTail[tail].push_back(&entry);
  }
  ScalesOfWeights found;
  if (byModule.empty()) return found;
  for (const Entry& scale : metadata.entries()) {
    auto pair = [&](const std::vector<const Entry*>& weights) {
      for (const Entry* weight : weights)
        if (weight != &scale) found.push_back({weight, &scale, true});
    };
    const StringRef key = scale.key;
    const size_t word = findWord(key, kScaleWords);
    // Under the weight's own key, as `fc.weight.absmax`.
    for (size_t dot = key.find('.'); dot != StringRef::npos && word != StringRef::npos; dot = key.find('.', dot + 1))
      if (const Entry* weight = metadata.find(key.take_front(dot).str()); weight && mayBeQuantized(*weight))
        pair({weight});
    // In a dict of scales.
    if (word < moduleOf(key).size()) {
      const StringRef tail = key.substr(word).split('.').second;
      pair(byTail.lookup(tail));
      pair(byTail.lookup(tail.str() + ".weight"));
    }
    // Beside the weight: `fc.weight_scale_inv`, `fc.scales`, `w1_scale` for `w1`, or `up_scales` for `up_blocks`.
    const StringRef name = lastPart(key);
    const auto siblings = byModule.find(moduleOf(key));
    if (!hasWord(name, kScaleWords) || siblings == byModule.end()) continue;
    const StringRef stem = name.take_front(findWord(name, kScaleWords)).rtrim('_');
    const bool isOfActivations = name.contains("input") || name.contains("output");
    auto isItsOwn = [&](const Entry* weight) {
      StringRef rest = lastPart(weight->key);
      return rest.consume_front(stem) && (stem.empty() || rest.empty() || rest[0] == '_');
    };
    const bool hasOwn = llvm::any_of(siblings->second, isItsOwn);
    for (const Entry* weight : siblings->second)
      if (!hasOwn || isItsOwn(weight))
        found.push_back({weight, &scale, !isOfActivations && (hasOwn || stem == "weight" || stem == "w")});
  }
  return found;
}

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
  const StringRef name = lastPart(key);
  return hasWord(key, kOptimizerWords) ||
         (hasWord(moduleOf(key), kOptimizerOrModuleWords) && name != "weight" && name != "bias");
}

bool TrainingState::isCounter(const Entry& entry) const {
  constexpr double kCountedInBFloat16 = 256;
  if (!entry.tensor || Box::whole(entry.tensor->sizes).volume() != 1 || entry.tensor->requiresGrad) return false;
  if (hasWord(lastPart(entry.key), kCounterWords)) return true;
  if (!entry.tensor->sizes.empty()) return false;
  if (hasContainers_ && entry.path.size() == 1) return true;
  // Under any name, a large whole number was not learned.
  double value = 0;
  if (checkpoint_.whyNoData(entry).empty() && canConvert(entry.tensor->dtype, DType::Float64))
    checkpoint_.stream(entry, {}, DType::Float64,
                       [&](std::string_view bytes) { std::memcpy(&value, bytes.data(), sizeof(value)); });
  return value >= kCountedInBFloat16 && std::isfinite(value) && value == std::trunc(value);
}

}  // namespace metatrace::checkpoint
