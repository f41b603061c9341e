#pragma once

// Interval packing: offsets in one arena for blocks that are each live for a range of steps. The smallest arena is
// NP-hard to find, so two heuristics run and the better one wins. Both take near-linear time on every input.

#include <cstdint>
#include <span>
#include <vector>

namespace metatrace::analysis {

struct LiveBlock {
  int64_t bytes;
  /// Inclusive, and `first <= last`.
  uint32_t first, last;
};

struct Packing {
  /// One for each block, and 0 for an empty one.
  std::vector<int64_t> offsets;
  int64_t arenaBytes = 0;
  /// The largest total of the blocks that are live in one step.
  int64_t peakBytes = 0;
};

/// Blocks that are live in one step never overlap, and every offset is a multiple of `alignment`, which must be at
/// least 1. Throws ShapeError if an address overflows 64 bits.
Packing packBlocks(std::span<const LiveBlock> blocks, int64_t alignment);

// The heuristics return an offset for each block. No block may be empty, and their memory grows with `steps`, which
// must be more than every `last`.

/// From the largest block down, each goes into the tightest gap between those that are live with it.
std::vector<int64_t> placeLargestFirst(std::span<const LiveBlock> blocks, uint32_t steps, int64_t alignment);

/// From the lowest address up, each level is filled with the blocks whose lifetimes fit into it.
std::vector<int64_t> placeLowestFirst(std::span<const LiveBlock> blocks, uint32_t steps, int64_t alignment);

}  // namespace metatrace::analysis
