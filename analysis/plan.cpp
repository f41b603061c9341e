// From the largest buffer down, each goes into the tightest gap between those that are live with it.

#include "memory/event_log.h"
#include "metatrace/analysis/buffers.h"
#include "metatrace/support/interruption.h"

#include <llvm/ADT/STLExtras.h>

namespace metatrace {
namespace {

struct Placed {
  int64_t start, end;
  uint32_t first, last;
};

/// The buffers that have their places, found by their steps.
class Arena {
public:
  explicit Arena(size_t steps) : width_(std::max<size_t>(steps / kMostPeriods, 64)), periods_(steps / width_ + 1) {}

  int64_t place(const Buffer& buffer, int64_t bytes) {
    neighbours_.clear();
    const size_t firstPeriod = buffer.first / width_;
    for (size_t period = firstPeriod; period <= buffer.last / width_; ++period)
      for (const Placed& other : periods_[period])
        if (other.first <= buffer.last && buffer.first <= other.last &&
            std::max<size_t>(other.first / width_, firstPeriod) == period)
          neighbours_.push_back(other);
    llvm::sort(neighbours_, [](const Placed& a, const Placed& b) { return a.start < b.start; });

    int64_t end = 0;
    std::pair<int64_t, int64_t> tightest{INT64_MAX, 0};
    for (const Placed& other : neighbours_) {
      if (other.start - end >= bytes) tightest = std::min(tightest, {other.start - end, end});
      end = std::max(end, other.end);
    }
    const int64_t start = tightest.first == INT64_MAX ? end : tightest.second;
    const Placed placed{start, (SymInt(start) + bytes).constant().value_or(0), buffer.first, buffer.last};
    for (size_t period = firstPeriod; period <= buffer.last / width_; ++period) periods_[period].push_back(placed);
    return start;
  }

private:
  static constexpr size_t kMostPeriods = 1024;

  size_t width_;
  std::vector<std::vector<Placed>> periods_;
  std::vector<Placed> neighbours_;
};

}  // namespace

std::optional<BufferPlan> planBuffers(const Liveness& liveness, int64_t alignment) {
  if (alignment < 1) throw InputError("the alignment must be at least 1");
  const std::vector<Buffer>& buffers = liveness.buffers;
  std::vector<std::pair<int64_t, size_t>> order;
  for (size_t index = 0; index < buffers.size(); ++index) {
    if (buffers[index].node == kNoId) continue;
    const std::optional<int64_t> bytes = buffers[index].bytes.constant();
    if (!bytes) return std::nullopt;
    order.emplace_back(*bytes, index);
  }
  llvm::stable_sort(order, [](const auto& a, const auto& b) { return a.first > b.first; });

  BufferPlan plan{std::vector<std::optional<int64_t>>(buffers.size())};
  Arena arena(liveness.steps.size());
  for (const auto& [bytes, index] : order) {
    checkInterruption();
    const int64_t padded = (ceilDiv(bytes, alignment) * alignment).constant().value_or(0);
    const int64_t offset = bytes == 0 ? 0 : arena.place(buffers[index], padded);
    plan.offsets[index] = offset;
    plan.arenaBytes = std::max(plan.arenaBytes, offset + bytes);
  }
  analysis::forEachLocalMaximum(
      liveness.events,
      [&](const StorageEvent& event) { return buffers[event.buffer].node == kNoId ? 0 : event.after - event.before; },
      [&](size_t, SymInt total) { plan.peakBytes = std::max(plan.peakBytes, total.constant().value_or(0)); });
  return plan;
}

}  // namespace metatrace
