#include "memory/later_steps.h"

#include <llvm/ADT/DenseMap.h>
#include <llvm/ADT/STLExtras.h>

namespace metatrace::analysis {

bool updatesEachWeightAgain(const Graph& graph, std::span<const uint32_t> lifetimeOf,
                            std::span<const Lifetime> lifetimes) {
  // Of each weight, the first and the last update that takes it. An update is an optimizer after a backward pass.
  llvm::DenseMap<uint32_t, std::pair<size_t, size_t>> updates;
  size_t count = 0;
  bool hasGradients = false;
  for (const Node& node : graph.calls()) {
    hasGradients |= node.phase == Phase::Backward;
    if (node.phase != Phase::Optimizer) continue;
    count += std::exchange(hasGradients, false) ? 1 : 0;
    forEachValue(node.args, [&](ValueId value) {
      if (lifetimeOf[value] != kNoId && lifetimes[lifetimeOf[value]].buffer.kind == MemoryKind::Weights)
        updates.try_emplace(lifetimeOf[value], count, count).first->second.second = count;
    });
  }
  return !updates.empty() &&
         llvm::all_of(updates, [](const auto& entry) { return entry.second.first < entry.second.second; });
}

/// An optimizer's temporaries have its state's kind, but no mark.
static bool isOfModel(const Graph& graph, const Buffer& buffer) {
  return buffer.kind == MemoryKind::Weights || llvm::any_of(buffer.values, [&](ValueId value) {
           return graph.values[value].mark == Input::Kind::OptimizerState;
         });
}

std::optional<uint32_t> findEndOfLoop(const Graph& graph, std::span<const NodeId> steps,
                                      std::span<const Lifetime> lifetimes) {
  const auto training =
      llvm::find_if(llvm::reverse(steps), [&](NodeId id) { return graph.nodes[id].phase != Phase::Forward; });
  const bool trains = training != steps.rend();
  uint32_t earliest = trains ? steps.rend() - training - 1 : 0;
  for (const Lifetime& lifetime : lifetimes)
    if (!trains && lifetime.buffer.kind == MemoryKind::Weights) earliest = std::max(earliest, lifetime.buffer.first);
  uint32_t end = kForever;
  for (const Lifetime& lifetime : lifetimes)
    if (const Buffer& buffer = lifetime.buffer;
        buffer.last >= earliest && buffer.last < end && buffer.node != kNoId && isOfModel(graph, buffer))
      end = buffer.last;
  return end == kForever ? std::nullopt : std::optional(end);
}

bool outlivesLoop(const Graph& graph, const Buffer& buffer, uint32_t end) {
  if (buffer.last != end) return buffer.isLiveAt(end);
  return !buffer.values.empty() && (buffer.kind != MemoryKind::OptimizerState || isOfModel(graph, buffer));
}

bool carryIntoNextStep(const Graph& graph, const Liveness& liveness, bool isCounted, std::vector<Lifetime>& lifetimes) {
  const std::optional<uint32_t> end = liveness.lastStepOfLoop;
  const auto steps = std::span(liveness.steps).first(end ? *end + 1 : liveness.steps.size());
  auto isLeft = [&](const Buffer& buffer) { return end ? outlivesLoop(graph, buffer, *end) : buffer.last == kForever; };
  auto isIn = [&](Phase phase) { return [&graph, phase](NodeId id) { return graph.nodes[id].phase == phase; }; };
  auto writes = [&](NodeId id) { return graph.nodes[id].rule && graph.nodes[id].rule->writesData; };
  const uint32_t backward = llvm::find_if(steps, isIn(Phase::Backward)) - steps.begin();
  // An optimizer that is written by hand has no phase of its own.
  const uint32_t update = steps.rend() - llvm::find_if(llvm::reverse(steps), isIn(Phase::Backward));
  const bool writesAfterBackward = update != 0 && llvm::any_of(steps.subspan(update), writes);
  if (!graph.hasLifetimes || !(writesAfterBackward || llvm::any_of(steps, isIn(Phase::Optimizer)))) return false;
  const uint32_t endOfForward = std::max(backward, 1U) - 1;
  auto isState = [&](const Buffer& buffer) {
    if (buffer.kind == MemoryKind::OptimizerState) return true;
    bool isOutput = false;
    forEachValue(graph.top().outputs, [&](ValueId value) { isOutput |= llvm::is_contained(buffer.values, value); });
    return writesAfterBackward && buffer.first >= update && !isOutput && buffer.kind != MemoryKind::Gradients;
  };

  bool leavesAny = false;
  std::vector<Lifetime> oldGradients;
  for (Lifetime& lifetime : lifetimes) {
    Buffer& buffer = lifetime.buffer;
    const bool isGradient = buffer.kind == MemoryKind::Gradients && graph.oldGradients != OldGradients::None;
    if (buffer.node == kNoId || !isLeft(buffer) || !(isGradient || isState(buffer))) continue;
    leavesAny = true;
    if (!isCounted) break;
    if (!isGradient) {
      buffer.first = 0;
      // The first step does not show whether a later one drops the program's own state before it makes it again.
      buffer.isUpperBound |= buffer.kind != MemoryKind::OptimizerState;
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
