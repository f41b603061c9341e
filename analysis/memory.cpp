#include "metatrace/analysis/memory.h"

#include "metatrace/symbolic/extremes.h"
#include "metatrace/symbolic/substitution.h"
#include "metatrace/tensor/format.h"
#include "search.h"
#include "totals.h"
#include "walk.h"

#include <llvm/ADT/STLExtras.h>

#include <set>

namespace metatrace {
namespace {

using namespace analysis;

void noteOmissions(const Inference& inference, const MemoryOptions& options, Memory& memory) {
  std::vector<std::string>& phrases = memory.notCounted;
  phrases.emplace_back("temporaries inside operators, and the workspaces of libraries");
  if (!options.countsSubgraphs && inference.graph->blocks.size() > 1)
    phrases.emplace_back("what lives only inside subgraphs");
  phrases.emplace_back(options.rounding == 1 ? "the allocator's rounding and fragmentation, and the device's context"
                                             : "the allocator's fragmentation, and the device's context");
  if (options.device) phrases.push_back(fmt::format("tensors that are not on {}", *options.device));
  noteLayoutChoices(inference, {}, phrases);
  for (const auto& [op, count] : inference.missingOperators()) {
    memory.isComplete = false;
    phrases.push_back(fmt::format("what {} really makes or aliases, since it could not be inferred", op));
  }
}

void noteData(const Inference& inference, const MemoryOptions& options, Memory& memory) {
  memory.isUpperBound = llvm::any_of(memory.liveness.buffers, [](const Buffer& buffer) { return buffer.isUpperBound; });
  // Of two branches that were both inferred, the one with more inside counts.
  for (const Node& node : options.countsSubgraphs ? std::span(inference.graph->nodes) : std::span<const Node>()) {
    auto wasRun = [&](const Arg& branch) {
      bool isKnown = false;
      forEachValue(inference.graph->blocks[branch.graph()].outputs,
                   [&](ValueId id) { isKnown |= inference.values[id].isKnown(); });
      return isKnown;
    };
    memory.isUpperBound |= node.regionKind() == Region::Kind::Branch && wasRun(node.args[1]) && wasRun(node.args[2]);
  }
}

/// What lives throughout stays out of the maximum. Otherwise each candidate would have a term for every input.
SymInt peakOf(const Liveness& liveness) {
  auto isLasting = [&](const Buffer& buffer) {
    return buffer.isLiveAt(liveness.buffers.front().first) && buffer.isLiveAt(liveness.buffers.back().first);
  };
  std::vector<SymInt> parts, candidates;
  for (const Buffer& buffer : liveness.buffers)
    if (isLasting(buffer)) parts.push_back(buffer.bytes);
  forEachCrest(
      liveness, [&](const Buffer& buffer) { return isLasting(buffer) ? 0 : buffer.bytes; },
      [&](uint32_t, SymInt total) { candidates.push_back(total); });
  parts.push_back(maximum(candidates));
  return sum(parts);
}

}  // namespace

Memory estimateMemory(const Inference& inference, const MemoryOptions& options) {
  Memory memory{.liveness = findLiveness(inference, options), .weightBytes = 0, .peakBytes = 0};
  std::vector<SymInt> weights;
  for (const Buffer& buffer : memory.liveness.buffers)
    if (buffer.kind == MemoryKind::Weights) weights.push_back(buffer.bytes);
  memory.weightBytes = sum(weights);
  memory.peakBytes = peakOf(memory.liveness);
  noteOmissions(inference, options, memory);
  noteData(inference, options, memory);
  return memory;
}

PeakBreakdown breakDownPeak(const Inference& inference, const Memory& memory, const Flops& flops) {
  const ShapeEnv& env = inference.env;
  const std::vector<Buffer>& buffers = memory.liveness.buffers;
  PeakBreakdown peak;
  forEachCrest(
      memory.liveness, [&](const Buffer& buffer) { return SymInt(env.example(buffer.bytes)); },
      [&](uint32_t step, SymInt total) {
        if (const int64_t bytes = env.example(total); bytes > peak.bytes) peak.step = step, peak.bytes = bytes;
      });

  std::map<std::string_view, PeakBreakdown::Share> shares;
  for (size_t index = 0; index < buffers.size(); ++index) {
    if (!buffers[index].isLiveAt(peak.step)) continue;
    const int64_t bytes = env.example(buffers[index].bytes);
    peak.buffers.emplace_back(index, bytes);
    peak.byKind[buffers[index].kind] += bytes;
    shares[buffers[index].location.module].bytes += bytes;
  }
  llvm::stable_sort(peak.buffers, [](const auto& a, const auto& b) { return a.second > b.second; });
  for (const auto& [node, count] : flops.byNode) {
    int64_t& total = shares[inference.graph->nodes[node].location.module].flops;
    total = env.example(SymInt(total) + env.example(count));
  }
  for (const auto& [module, share] : shares) peak.byModule.push_back({module, share.bytes, share.flops});
  return peak;
}

}  // namespace metatrace
