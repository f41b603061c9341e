#include "convert/footprint.h"

#include "data/elements.h"

#include <llvm/ADT/STLExtras.h>

namespace metatrace::checkpoint {

Footprint::Footprint(const SavedView& view, std::string key)
    : view(&view), key(std::move(key)), start(view.stored.offset) {
  const StoredTensor& stored = view.stored;
  end = start + elementsSpanned(stored.sizes, stored.strides);
  if (end == start) {
    start = end = 0;
    return;
  }
  std::vector<std::pair<int64_t, int64_t>> dims;
  for (size_t dim = 0; dim < stored.sizes.size(); ++dim)
    if (stored.sizes[dim] > 1) dims.emplace_back(stored.strides[dim], stored.sizes[dim]);
  llvm::sort(dims);
  int64_t reach = 1;
  for (const auto& [stride, size] : dims) {
    if (!steps_.empty() || stride > reach) steps_.push_back({size, stride, reach});
    reach += (size - 1) * stride;
  }
  if (!isOneRun()) checkExpansion(stored);
}

void Footprint::forEachRun(int64_t from, int64_t to, llvm::function_ref<void(int64_t, int64_t)> visit) const {
  if (start < to && from < end) visitRuns(steps_.size(), start, from, to, visit);
}

void Footprint::visitRuns(size_t level, int64_t base, int64_t from, int64_t to,
                          llvm::function_ref<void(int64_t, int64_t)> visit) const {
  if (level == 0) return visit(std::max(base, from), std::min(isOneRun() ? end : base + steps_[0].reach, to));
  const auto [size, stride, reach] = steps_[level - 1];
  const int64_t first = base + reach > from ? 0 : (from - base - reach) / stride + 1;
  for (int64_t i = first; i < size && base + i * stride < to; ++i)
    visitRuns(level - 1, base + i * stride, from, to, visit);
}

bool Footprint::overlaps(const Footprint& other) const {
  const int64_t width = itemSize(view->stored.dtype);
  const int64_t otherWidth = itemSize(other.view->stored.dtype);
  bool found = false;
  forEachRun(other.firstByte() / width, (other.endByte() + width - 1) / width, [&](int64_t from, int64_t to) {
    if (!found)
      other.forEachRun(from * width / otherWidth, (to * width + otherWidth - 1) / otherWidth,
                       [&](int64_t first, int64_t last) { found |= first < last; });
  });
  return found;
}

}  // namespace metatrace::checkpoint
