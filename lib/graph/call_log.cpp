#include "metatrace/graph/call_log.h"

#include "metatrace/ops/map_args.h"

#include <llvm/ADT/STLExtras.h>
#include <llvm/ADT/SmallVector.h>

namespace metatrace {

const MetaTensor& latestOf(const MetaTensor& tensor, const Changes& changes) {
  const MetaTensor* latest = &tensor;
  for (auto found = changes.find(tensor.identity()); found != changes.end(); found = changes.find(latest->identity()))
    latest = &found->second.after;
  return *latest;
}

Arg CallLog::keep(const Arg& arg) {
  if (arg.isTensor()) return Arg(arena_.save(arg.tensor()));
  if (arg.kind() != Arg::Kind::Container) return arg;
  return Arg(containers_.emplace_back(std::make_shared<Container>(arg.container())).get());
}

void CallLog::add(NodeId node, const Rule& rule, std::span<const Arg> args, std::span<const Result> results) {
  const std::span<const Arg> operands = mapArgs(arena_, args, [this](const Arg& arg) { return keep(arg); });
  const std::span<Arg> made = arena_.allocate(results.size());
  for (size_t i = 0; i < results.size(); ++i) made[i] = keep(Arg::ofResult(results[i]));
  byNode_[node] = &calls_.emplace_back(LoggedCall{{&rule, operands, made, currentModes()}});
}

void CallLog::apply(NodeId node, const Rule& rule, ShapeEnv& env, std::span<const Arg> args,
                    std::vector<Result>& results) {
  llvm::SmallVector<std::tuple<const MetaTensor*, SymInt, uint32_t>, 8> states;
  forEachTensor(args, [&](const MetaTensor& tensor) {
    states.emplace_back(&tensor, tensor.storage()->nbytes(), tensor.storage()->version());
  });
  applyRule(rule, env, args, results);
  add(node, rule, args, results);

  std::vector<LoggedCall::Resize>& resizes = calls_.back().resizes;
  for (const auto& [tensor, before, version] : states) {
    const std::shared_ptr<Storage>& storage = tensor->storage();
    if (storage->version() != version) written_.insert(storage.get());
    auto isNoted = [&](const LoggedCall::Resize& resize) { return resize.storage == storage; };
    if (!storage->nbytes().isSameAs(before) && llvm::none_of(resizes, isNoted))
      resizes.push_back({storage, before, storage->nbytes()});
  }
  if (!resizes.empty()) resizing_.push_back(&calls_.back());
}

}  // namespace metatrace
