// The skyline is, for each step, the address above all that is placed. Its lowest level takes the earliest block whose
// lifetime fits into it, or else rises to its lower neighbour. A block adds at most two levels and a rise removes one,
// so there are O(n) rounds, each of O(log n).

#include "metatrace/analysis/packing.h"
#include "metatrace/support/interruption.h"
#include "metatrace/support/order_by.h"
#include "packing/addresses.h"

#include <llvm/ADT/STLExtras.h>

#include <algorithm>
#include <bit>
#include <map>
#include <numeric>
#include <optional>
#include <set>

namespace metatrace::analysis {
namespace {

/// The steps from `begin` up to, but without, `end`.
struct SkylineLevel {
  uint32_t begin, end;
  int64_t height;
};

class Skyline {
public:
  explicit Skyline(uint32_t steps) : steps_(steps) { setFrom(0, 0); }

  SkylineLevel lowest() const {
    const auto [height, begin] = *byHeight_.begin();
    const auto next = heights_.upper_bound(begin);
    return {begin, next == heights_.end() ? steps_ : next->first, height};
  }

  /// Raises some steps of a level.
  void raise(const SkylineLevel& level, uint32_t begin, uint32_t end, int64_t height) {
    if (end < level.end) setFrom(end, level.height);
    setFrom(begin, height);
    joinAt(end);
    joinAt(begin);
  }

  void raiseToNeighbour(const SkylineLevel& level) {
    const int64_t left = level.begin == 0 ? INT64_MAX : std::prev(heights_.find(level.begin))->second;
    const int64_t right = level.end == steps_ ? INT64_MAX : heights_.at(level.end);
    raise(level, level.begin, level.end, std::min(left, right));
  }

private:
  void setFrom(uint32_t step, int64_t height) {
    const auto [entry, isNew] = heights_.try_emplace(step);
    if (!isNew) byHeight_.erase({entry->second, step});
    entry->second = height;
    byHeight_.emplace(height, step);
  }

  void joinAt(uint32_t step) {
    const auto entry = heights_.find(step);
    if (step == 0 || entry == heights_.end() || std::prev(entry)->second != entry->second) return;
    byHeight_.erase({entry->second, step});
    heights_.erase(entry);
  }

  uint32_t steps_;
  /// By the step at which each level begins.
  std::map<uint32_t, int64_t> heights_;
  std::set<std::pair<int64_t, uint32_t>> byHeight_;
};

class UnplacedBlocks {
public:
  explicit UnplacedBlocks(std::span<const LiveBlock> blocks)
      : blocks_(blocks), order_(blocks.size()), leaves_(std::bit_ceil(blocks.size() + 1)),
        earliestLast_(2 * leaves_, kPlaced) {
    std::iota(order_.begin(), order_.end(), 0);
    auto rank = [&](size_t i) { return std::tuple(blocks[i].first, -int64_t{blocks[i].last}, -blocks[i].bytes); };
    llvm::stable_sort(order_, orderBy(rank));
    for (size_t i = 0; i < order_.size(); ++i) earliestLast_[leaves_ + i] = blocks[order_[i]].last;
    for (size_t node = leaves_ - 1; node > 0; --node) update(node);
  }

  /// Removes the earliest block that fits, and of those the longest-lived and then the largest.
  std::optional<size_t> takeWithin(const SkylineLevel& level) {
    const auto from = llvm::partition_point(order_, [&](size_t index) { return blocks_[index].first < level.begin; });
    auto holdsOne = [&](size_t node) { return earliestLast_[node] < level.end; };
    size_t node = leaves_ + (from - order_.begin());
    while (!holdsOne(node)) {
      node >>= std::countr_one(node);  // Up to the first node that has a right sibling.
      if (node == 0) return std::nullopt;
      ++node;
    }
    while (node < leaves_) node = holdsOne(2 * node) ? 2 * node : 2 * node + 1;

    earliestLast_[node] = kPlaced;
    for (size_t above = node / 2; above > 0; above /= 2) update(above);
    return order_[node - leaves_];
  }

private:
  static constexpr uint32_t kPlaced = UINT32_MAX;

  void update(size_t node) { earliestLast_[node] = std::min(earliestLast_[2 * node], earliestLast_[2 * node + 1]); }

  std::span<const LiveBlock> blocks_;
  std::vector<size_t> order_;
  size_t leaves_;
  /// A tree of minima over `order_`.
  std::vector<uint32_t> earliestLast_;
};

}  // namespace

std::vector<int64_t> placeLowestFirst(std::span<const LiveBlock> blocks, uint32_t steps, int64_t alignment) {
  std::vector<int64_t> offsets(blocks.size());
  Skyline skyline(steps);
  UnplacedBlocks unplaced(blocks);
  for (size_t placed = 0; placed < blocks.size();) {
    checkInterruption();
    const SkylineLevel level = skyline.lowest();
    const std::optional<size_t> index = unplaced.takeWithin(level);
    if (!index) {
      skyline.raiseToNeighbour(level);
      continue;
    }
    const LiveBlock& block = blocks[*index];
    offsets[*index] = level.height;
    skyline.raise(level, block.first, block.last + 1, addBytes(level.height, paddedBytes(block.bytes, alignment)));
    ++placed;
  }
  return offsets;
}

}  // namespace metatrace::analysis
