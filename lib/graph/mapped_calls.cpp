#include "metatrace/graph/mapped_calls.h"

#include "metatrace/ops/batching.h"

#include <llvm/ADT/DenseMap.h>
#include <llvm/ADT/STLExtras.h>

namespace metatrace {

std::map<NodeId, MappedCall> findMappedCalls(const Inference& inference) {
  const Graph& graph = *inference.graph;
  auto markOf = [&](NodeId id) { return batchMarkOf(graph.nodes[id].op, graph.nodes[id].args); };
  std::map<NodeId, MappedCall> calls;
  if (llvm::none_of(inference.gaps, [&](const Gap& gap) { return markOf(gap.node).has_value(); })) return calls;

  using Levels = std::map<int64_t, MappedCall>;
  llvm::DenseMap<ValueId, Levels> levelsOf;
  for (const Block& block : graph.blocks) {
    for (const NodeId id : block.calls) {
      const Node& node = graph.nodes[id];
      Levels levels;
      forEachValue(node.args, [&](ValueId value) { levels.merge(levelsOf.lookup(value)); });
      if (const std::optional<BatchMark> mark = markOf(id)) {
        levels.erase(mark->level);
        const bool isValue = mark->tensor.kind() == Arg::Kind::Value;
        const MetaTensor* tensor = isValue ? inference.values[mark->tensor.value()].tensor() : nullptr;
        if (tensor && mark->dim && *mark->dim >= 0 && *mark->dim < tensor->rank())
          forEachValue(node.outputs, [&](ValueId value) {
            levels[mark->level] = {tensor->size(*mark->dim), inference.values[value].gap};
          });
      } else if (!levels.empty()) {
        MappedCall& call = calls[id] = {1, levels.begin()->second.gap};
        for (const auto& [level, map] : levels) call.examples *= map.examples;
      }
      forEachValue(node.outputs, [&](ValueId value) {
        if (!levels.empty() && !inference.values[value].scalar()) levelsOf[value] = levels;
      });
    }
  }
  return calls;
}

}  // namespace metatrace
