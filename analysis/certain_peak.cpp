#include "certain_peak.h"

#include "metatrace/symbolic/extremes.h"
#include "totals.h"
#include "walk.h"

namespace metatrace::analysis {

/// By ValueId. A value that is computed from a record may be a view where the record's strides make it a copy.
static std::vector<bool> findCertainValues(const Inference& inference) {
  const Graph& graph = *inference.graph;
  std::vector<bool> isCertain(graph.values.size());
  auto mark = [&](ValueId value) { isCertain[value] = inference.values[value].status == Inferred::Status::Exact; };
  for (const ValueId input : graph.top().inputs) mark(input);
  for (const NodeId id : graph.top().calls) {
    const Node& node = graph.nodes[id];
    bool hasCertainOperands = true;
    forEachValue(node.args, [&](ValueId value) { hasCertainOperands &= isCertain[value]; });
    forEachSubgraph(node.args, [&](BlockId) { hasCertainOperands &= inference.gaps.empty(); });
    if (hasCertainOperands) forEachValue(node.outputs, mark);
  }
  return isCertain;
}

SymInt certainPeak(const Inference& inference, const Memory& memory) {
  const std::vector<bool> isCertain = findCertainValues(inference);
  auto bytesOf = [&](const Buffer& buffer) {
    const bool counts =
        isCertain[buffer.values.front()] && !buffer.isUpperBound && !inference.env.dependsOnData(buffer.bytes);
    return counts ? buffer.bytes : SymInt(0);
  };
  std::vector<SymInt> totals;
  forEachCrest(memory.liveness, bytesOf, [&](uint32_t, SymInt total) { totals.push_back(total); });
  return maximum(totals);
}

}  // namespace metatrace::analysis
