#include "memory/later_steps.h"

#include <llvm/ADT/STLExtras.h>

namespace metatrace::analysis {

bool carryIntoNextStep(const Graph& graph, std::span<const NodeId> steps, bool isCounted,
                       std::vector<Lifetime>& lifetimes) {
  auto firstStepOf = [&](Phase phase) -> uint32_t {
    return llvm::find_if(steps, [&](NodeId id) { return graph.nodes[id].phase == phase; }) - steps.begin();
  };
  if (!graph.hasLifetimes || firstStepOf(Phase::Optimizer) == steps.size()) return false;
  const uint32_t endOfForward = std::max(firstStepOf(Phase::Backward), 1U) - 1;

  bool leavesAny = false;
  std::vector<Lifetime> oldGradients;
  for (Lifetime& lifetime : lifetimes) {
    Buffer& buffer = lifetime.buffer;
    const bool isGradient = buffer.kind == MemoryKind::Gradients && graph.oldGradients != OldGradients::None;
    if (buffer.node == kNoId || buffer.last != kForever || !(isGradient || buffer.kind == MemoryKind::OptimizerState))
      continue;
    leavesAny = true;
    if (!isCounted) break;
    if (!isGradient) {
      buffer.first = 0;
      continue;
    }
    Buffer& old = oldGradients.emplace_back().buffer = buffer;
    old.first = 0;
    old.last = graph.oldGradients == OldGradients::Kept ? buffer.first : endOfForward;
  }
  llvm::append_range(lifetimes, oldGradients);
  return leavesAny;
}

}  // namespace metatrace::analysis
