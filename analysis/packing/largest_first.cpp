// A block meets those that are live in its first step, and those that start in one of its steps. A segment tree over
// the steps holds both as O(log n) sets of addresses. Neighbours merge in a set and its size is capped, so the cost of
// placing a block does not grow with the number of blocks that it meets.

#include "metatrace/analysis/packing.h"
#include "metatrace/support/interruption.h"
#include "metatrace/support/order_by.h"
#include "packing/addresses.h"

#include <llvm/ADT/STLExtras.h>

#include <algorithm>
#include <numeric>

namespace metatrace::analysis {
namespace {

struct AddressRun {
  int64_t start, end;
};

/// In order, with a gap between each two.
using AddressRuns = std::vector<AddressRun>;

/// Beyond this many runs, a set counts its narrowest gap as taken. That may waste the gap, but never overlaps blocks.
constexpr size_t kMostRuns = 128;

void addRun(AddressRuns& runs, AddressRun run) {
  const auto from = llvm::partition_point(runs, [&](AddressRun other) { return other.end < run.start; });
  auto to = from;
  for (; to != runs.end() && to->start <= run.end; ++to)
    run = {std::min(run.start, to->start), std::max(run.end, to->end)};
  if (from == to) {
    runs.insert(from, run);
  } else {
    *from = run;
    runs.erase(from + 1, to);
  }
  if (runs.size() <= kMostRuns) return;

  auto gapBefore = [&](size_t i) { return runs[i].start - runs[i - 1].end; };
  size_t narrowest = 1;
  for (size_t i = 2; i < runs.size(); ++i)
    if (gapBefore(i) < gapBefore(narrowest)) narrowest = i;
  runs[narrowest - 1].end = runs[narrowest].end;
  runs.erase(runs.begin() + narrowest);
}

class TakenAddresses {
public:
  explicit TakenAddresses(size_t steps) : steps_(steps), liveThroughout_(2 * steps), startingWithin_(2 * steps) {}

  /// Takes `bytes` for the block's steps, and returns where.
  int64_t take(const LiveBlock& block, int64_t bytes) {
    met_.clear();
    forEachNodeAbove(block.first, [&](size_t node) { meet(liveThroughout_[node], bytes); });
    forEachNodeWithin(block, [&](size_t node) { meet(startingWithin_[node], bytes); });
    const int64_t start = tightestGap(bytes);
    const AddressRun run{start, addBytes(start, bytes)};
    forEachNodeAbove(block.first, [&](size_t node) { addRun(startingWithin_[node], run); });
    forEachNodeWithin(block, [&](size_t node) { addRun(liveThroughout_[node], run); });
    return start;
  }

private:
  void forEachNodeAbove(uint32_t step, llvm::function_ref<void(size_t)> visit) const {
    for (size_t node = steps_ + step; node > 0; node /= 2) visit(node);
  }

  /// The fewest nodes that together cover the block's steps.
  void forEachNodeWithin(const LiveBlock& block, llvm::function_ref<void(size_t)> visit) const {
    for (size_t from = steps_ + block.first, to = steps_ + block.last + 1; from < to; from /= 2, to /= 2) {
      if (from % 2 == 1) visit(from++);
      if (to % 2 == 1) visit(--to);
    }
  }

  /// Merges `runs` into `met_`, and closes the gaps that are too narrow for `bytes`.
  void meet(const AddressRuns& runs, int64_t bytes) {
    if (runs.empty()) return;
    merged_.clear();
    for (size_t i = 0, j = 0; i < met_.size() || j < runs.size();) {
      const bool isOwnNext = j == runs.size() || (i < met_.size() && met_[i].start < runs[j].start);
      const AddressRun run = isOwnNext ? met_[i++] : runs[j++];
      if (merged_.empty() || run.start - merged_.back().end >= bytes)
        merged_.push_back(run);
      else
        merged_.back().end = std::max(merged_.back().end, run.end);
    }
    met_.swap(merged_);
  }

  /// The end of `met_` if no gap is wide enough.
  int64_t tightestGap(int64_t bytes) const {
    int64_t end = 0;
    std::pair<int64_t, int64_t> tightest{INT64_MAX, met_.empty() ? 0 : met_.back().end};
    for (const AddressRun run : met_) {
      if (run.start - end >= bytes) tightest = std::min(tightest, {run.start - end, end});
      end = run.end;
    }
    return tightest.second;
  }

  size_t steps_;
  /// For each node of the tree. Node `n` has the children `2n` and `2n + 1`, and step `s` is node `steps_ + s`.
  std::vector<AddressRuns> liveThroughout_, startingWithin_;
  AddressRuns met_, merged_;
};

}  // namespace

std::vector<int64_t> placeLargestFirst(std::span<const LiveBlock> blocks, uint32_t steps, int64_t alignment) {
  std::vector<size_t> order(blocks.size());
  std::iota(order.begin(), order.end(), 0);
  llvm::stable_sort(order, orderBy([&](size_t index) { return blocks[index].bytes; }, std::greater()));

  std::vector<int64_t> offsets(blocks.size());
  TakenAddresses taken(steps);
  for (const size_t index : order) {
    checkInterruption();
    offsets[index] = taken.take(blocks[index], paddedBytes(blocks[index].bytes, alignment));
  }
  return offsets;
}

}  // namespace metatrace::analysis
