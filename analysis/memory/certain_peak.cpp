#include "memory/certain_peak.h"

#include "memory/event_log.h"
#include "metatrace/graph/subgraphs.h"
#include "metatrace/symbolic/extremes.h"

#include <llvm/ADT/STLExtras.h>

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
  const bool mayDoLess = llvm::any_of(inference.graph->remarks, [](const Remark& remark) {
    return remark.kind == Remark::Kind::Inexact || remark.kind == Remark::Kind::Overcount;
  });
  auto counts = [&](const Buffer& buffer) {
    if (mayDoLess && buffer.node != kNoId) return false;
    bool isMadeCertainly = !buffer.values.empty() && isCertain[buffer.values.front()];
    if (buffer.values.empty())
      forEachValue(inference.graph->nodes[buffer.node].outputs,
                   [&](ValueId value) { isMadeCertainly |= isCertain[value]; });
    return isMadeCertainly && !buffer.isUpperBound && !inference.env.dependsOnData(buffer.bytes);
  };
  std::vector<SymInt> totals{0};
  for (const DeviceMemory& own : memory.devices) totals.push_back(peakOn(own.device, memory.liveness, counts));
  return maximum(totals);
}

}  // namespace metatrace::analysis
