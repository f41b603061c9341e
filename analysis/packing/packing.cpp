#include "metatrace/analysis/packing.h"

#include "packing/addresses.h"

#include <llvm/ADT/STLExtras.h>

#include <algorithm>

namespace metatrace::analysis {
namespace {

/// Keeps only the steps after which a block is freed before the next is made, and returns how many there are. The same
/// blocks overlap as before. If all are live at once, as when lifetimes nest, one step is left.
uint32_t renumberSteps(std::vector<LiveBlock>& blocks) {
  std::vector<uint32_t> firsts, kept;
  firsts.reserve(blocks.size());
  kept.reserve(blocks.size());
  for (const LiveBlock& block : blocks) firsts.push_back(block.first);
  llvm::sort(firsts);
  for (const LiveBlock& block : blocks) kept.push_back(*std::prev(llvm::upper_bound(firsts, block.last)));
  llvm::sort(kept);
  kept.erase(std::unique(kept.begin(), kept.end()), kept.end());
  for (LiveBlock& block : blocks) {
    block.first = llvm::lower_bound(kept, block.first) - kept.begin();
    block.last = llvm::upper_bound(kept, block.last) - kept.begin() - 1;
  }
  return kept.size();
}

int64_t peakOfBlocks(std::span<const LiveBlock> blocks, uint32_t steps) {
  std::vector<int64_t> made(steps), freed(steps);
  for (const LiveBlock& block : blocks) {
    made[block.first] = addBytes(made[block.first], block.bytes);
    freed[block.last] = addBytes(freed[block.last], block.bytes);
  }
  int64_t live = 0, peak = 0;
  for (uint32_t step = 0; step < steps; ++step) {
    live = addBytes(live, made[step]);
    peak = std::max(peak, live);
    live -= freed[step];
  }
  return peak;
}

}  // namespace

Packing packBlocks(std::span<const LiveBlock> blocks, int64_t alignment) {
  std::vector<LiveBlock> sized;
  llvm::copy_if(blocks, std::back_inserter(sized), [](const LiveBlock& block) { return block.bytes > 0; });
  const uint32_t steps = renumberSteps(sized);
  Packing best{std::vector<int64_t>(blocks.size()), 0, peakOfBlocks(sized, steps)};
  if (sized.empty()) return best;

  for (const auto place : {placeLargestFirst, placeLowestFirst}) {
    const std::vector<int64_t> offsets = place(sized, steps, alignment);
    int64_t arenaBytes = 0;
    for (size_t i = 0; i < sized.size(); ++i) arenaBytes = std::max(arenaBytes, offsets[i] + sized[i].bytes);
    if (best.arenaBytes != 0 && best.arenaBytes <= arenaBytes) continue;
    best.arenaBytes = arenaBytes;
    for (size_t i = 0, next = 0; i < blocks.size(); ++i)
      if (blocks[i].bytes > 0) best.offsets[i] = offsets[next++];
    if (arenaBytes == best.peakBytes) break;
  }
  return best;
}

}  // namespace metatrace::analysis
