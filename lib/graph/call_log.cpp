#include "metatrace/graph/call_log.h"

#include <llvm/ADT/STLExtras.h>
#include <llvm/ADT/SmallVector.h>

namespace metatrace {

Arg CallLog::keep(const Arg& arg) {
  if (arg.isTensor()) return Arg(arena_.save(arg.tensor()));
  if (arg.kind() == Arg::Kind::String) return Arg(arena_.save(arg.string()));
  if (arg.kind() == Arg::Kind::Container)
    return Arg(containers_.emplace_back(std::make_shared<Container>(arg.container())).get());
  if (!arg.isList()) return arg;
  const std::span<Arg> items = arena_.allocate(arg.list().size());
  for (size_t i = 0; i < items.size(); ++i) items[i] = keep(arg.list()[i]);
  return Arg::ofList(items);
}

void CallLog::add(NodeId node, const Rule& rule, std::span<const Arg> args, std::span<const Result> results) {
  const std::span<Arg> kept = arena_.allocate(args.size() + results.size());
  for (size_t i = 0; i < args.size(); ++i) kept[i] = keep(args[i]);
  for (size_t i = 0; i < results.size(); ++i) kept[args.size() + i] = keep(Arg::ofResult(results[i]));
  byNode_[node] =
      &calls_.emplace_back(LoggedCall{{&rule, kept.first(args.size()), kept.subspan(args.size()), currentModes()}});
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
