#include "step_recorder.h"

#include "autocast.h"
#include "metatrace/ops/map_args.h"

#include <llvm/ADT/STLExtras.h>
#include <llvm/ADT/SmallVector.h>

namespace metatrace {
namespace detail {

const MetaTensor* StepRecorder::copyOf(const MetaTensor& tensor, bool mayBeNew) {
  const auto watched =
      llvm::find_if(storages_, [&](const Watched& entry) { return entry.original.lock() == tensor.storage(); });
  std::shared_ptr<Storage> storage = watched == storages_.end() ? nullptr : watched->copy;
  if (const MetaTensor* known = copies_.lookup({&tensor.meta(), storage.get()})) return known;
  if (!mayBeNew && !tensor.meta().isWrappedNumber)
    throw InputError(fmt::format("its steps use a tensor of {} that no step made", tensor));
  if (!storage) {
    storage = std::make_shared<Storage>(*tensor.storage());
    storages_.push_back({tensor.storage(), storage});
  }
  const MetaTensor base = tensor.base() ? *copyOf(tensor.base(), true) : MetaTensor();
  return copies_[{&tensor.meta(), storage.get()}] = out_.arena.save(tensor.onStorage(storage, base));
}

std::span<const Arg> StepRecorder::copyOf(std::span<const Arg> args, bool mayBeNew) {
  return mapArgs(out_.arena, args,
                 [&](const Arg& arg) { return arg.isTensor() ? Arg(copyOf(arg.tensor(), mayBeNew)) : arg; });
}

std::span<const Arg> StepRecorder::copyOf(std::span<const Result> results, bool mayBeNew) {
  llvm::SmallVector<Arg, 4> args;
  for (const Result& result : results) {
    if (std::holds_alternative<SharedContainer>(result)) throw Unsupported("one of its steps gives a container");
    args.push_back(Arg::ofResult(result));
  }
  return copyOf(std::span<const Arg>(args), mayBeNew);
}

std::span<const Arg> StepRecorder::isolate(std::span<const Arg> args) {
  const std::span<const Arg> copies = copyOf(args, true);
  for (Watched& entry : storages_) entry.original = entry.copy;
  return copies;
}

void StepRecorder::noteFrees() {
  llvm::erase_if(storages_, [&](const Watched& entry) {
    if (entry.original.expired()) lastStep().frees.push_back(entry.copy.get());
    return entry.original.expired();
  });
}

void StepRecorder::add(const Rule& rule, std::span<const Arg> args, std::span<const Result> results) {
  out_.steps.push_back({{&rule, copyOf(args, false), copyOf(results, true), currentModes()}});
}

}  // namespace detail

std::vector<Result> OpCall::callAll(std::string_view op, std::span<const Operand> args) {
  const Rule& rule = rule_.sibling(op);
  llvm::SmallVector<NamedArg, 8> given;
  for (const Operand& operand : args) given.push_back({operand.name(), operand.toArg(arena_)});
  llvm::SmallVector<Arg, 8> bound(rule.schema.parameters().size());
  try {
    rule.schema.bind(given, bound);
  } catch (const InputError& error) {
    throw InputError(fmt::format("its call of {}: {}", op, error.what()));
  }
  return callAll(rule, bound);
}

std::vector<Result> OpCall::callAll(const Rule& rule, std::span<const Arg> args) {
  if (recorder_) recorder_->noteFrees();
  std::vector<Result> results;
  applyRule(rule, env_, args, results);
  if (recorder_) recorder_->add(rule, args, results);
  return results;
}

std::optional<Decomposition> decompose(const Rule& rule, ShapeEnv& env, std::span<const Arg> args) {
  Decomposition decomposition;
  detail::StepRecorder recorder(decomposition);
  decomposition.args = recorder.isolate(args);
  std::vector<Result> results;
  {
    OpCall op(rule, env, decomposition.args, results, &recorder);
    if (!runUnderAutocast(op) && rule.steps) rule.steps(op);
  }
  if (results.empty() && decomposition.steps.empty()) return std::nullopt;
  recorder.noteFrees();
  decomposition.results = recorder.copyOf(results, false);
  return decomposition;
}

}  // namespace metatrace
