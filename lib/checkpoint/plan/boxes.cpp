#include "plan/boxes.h"

#include "metatrace/support/order_by.h"
#include "metatrace/tensor/format.h"

#include <llvm/ADT/STLExtras.h>

#include <algorithm>
#include <numeric>

namespace metatrace::checkpoint {

int64_t Box::volume() const { return std::accumulate(sizes.begin(), sizes.end(), int64_t{1}, std::multiplies()); }

bool Box::operator==(const Box& other) const { return isSame(offsets, other.offsets) && isSame(sizes, other.sizes); }

std::string kindText(const std::optional<TensorInfo>& tensor) {
  if (!tensor) return "a value that is no tensor";
  const std::string text = fmt::format("{}{}", tensor->dtypeName(), tensor->sizes);
  return tensor->layout == Layout::Strided ? text : fmt::format("{} {}", text, name(tensor->layout));
}

std::string toString(const Box& box) {
  std::string text;
  for (size_t dim = 0; dim < std::min(box.sizes.size(), box.offsets.size()); ++dim)
    text +=
        fmt::format("{}{}:{}", dim == 0 ? "" : ", ", box.offsets[dim], __int128_t{box.offsets[dim]} + box.sizes[dim]);
  return "[" + text + "]";
}

bool liesIn(const Box& box, const Ints& sizes) {
  if (box.offsets.size() != sizes.size() || box.sizes.size() != sizes.size()) return false;
  for (size_t dim = 0; dim < sizes.size(); ++dim) {
    if (box.offsets[dim] < 0 || box.sizes[dim] < 0) return false;
    // Where a dimension was split twice, PyTorch may put an empty shard beyond its end.
    if (box.sizes[dim] > 0 && box.offsets[dim] > sizes[dim] - box.sizes[dim]) return false;
  }
  return true;
}

Box intersection(const Box& a, const Box& b) {
  Box shared = a;
  for (size_t dim = 0; dim < a.sizes.size(); ++dim) {
    shared.offsets[dim] = std::max(a.offsets[dim], b.offsets[dim]);
    shared.sizes[dim] = std::min(a.offsets[dim] + a.sizes[dim], b.offsets[dim] + b.sizes[dim]) - shared.offsets[dim];
  }
  return shared;
}

Box relativeTo(Box box, const Ints& origin) {
  for (size_t dim = 0; dim < origin.size(); ++dim) box.offsets[dim] -= origin[dim];
  return box;
}

void forEachSlab(const Box& box, int64_t volume, const std::function<void(const Box&)>& visit) {
  if (box.volume() == 0) return;
  if (box.volume() <= volume) return visit(box);
  const size_t dim = llvm::find_if(box.sizes, [](int64_t size) { return size > 1; }) - box.sizes.begin();
  const int64_t step = std::max<int64_t>(volume / (box.volume() / box.sizes[dim]), 1);
  Box slab = box;
  for (int64_t done = 0; done < box.sizes[dim]; done += slab.sizes[dim]) {
    slab.offsets[dim] = box.offsets[dim] + done;
    slab.sizes[dim] = std::min(step, box.sizes[dim] - done);
    forEachSlab(slab, volume, visit);
  }
}

std::optional<size_t> ChunkFinder::find(const Entry& entry, const Ints& offsets, size_t hint) {
  const std::vector<Chunk>& chunks = entry.chunks;
  if (hint < chunks.size() && isSame(chunks[hint].box.offsets, offsets) && chunks[hint].box.volume() > 0) return hint;
  auto offsetsOf = [&](size_t chunk) -> const Ints& { return chunks[chunk].box.offsets; };
  std::vector<size_t>& sorted = sorted_[&entry];
  if (sorted.empty()) {
    sorted.resize(chunks.size());
    std::iota(sorted.begin(), sorted.end(), 0);
    std::stable_partition(sorted.begin(), sorted.end(), [&](size_t chunk) { return chunks[chunk].box.volume() > 0; });
    llvm::stable_sort(sorted, orderBy(offsetsOf, IntsOrder()));
  }
  const auto found =
      llvm::partition_point(sorted, [&](size_t chunk) { return IntsOrder()(offsetsOf(chunk), offsets); });
  return found != sorted.end() && isSame(offsetsOf(*found), offsets) ? std::optional(*found) : std::nullopt;
}

static void writeBounds(const Box& box, int64_t* bounds) {
  for (size_t dim = 0; dim < box.sizes.size(); ++dim) {
    bounds[2 * dim] = box.offsets[dim];
    bounds[2 * dim + 1] = box.offsets[dim] + box.sizes[dim];
  }
}

BoxIndex::BoxIndex(std::span<const Chunk> chunks) : chunks_(chunks) {
  for (uint32_t chunk = 0; chunk < chunks.size(); ++chunk)
    if (chunks[chunk].box.volume() > 0) order_.push_back(chunk);
  if (order_.empty()) return;
  rank_ = chunks[0].box.sizes.size();
  bounds_.resize(2 * rank_ * (2 * order_.size() - 1));
  build(root());
}

void BoxIndex::build(Node node) {
  int64_t* bounds = bounds_.data() + 2 * rank_ * node.number;
  if (node.isLeaf()) return writeBounds(chunks_[order_[node.begin]].box, bounds);

  // Spread is counted in the chunks' own sizes: it is how many of them lie side by side.
  const std::span<uint32_t> members(order_.data() + node.begin, node.end - node.begin);
  size_t widest = 0;
  double widestSpread = -1;
  for (size_t dim = 0; dim < rank_; ++dim) {
    int64_t start = INT64_MAX;
    int64_t end = 0;
    double total = 0;
    for (const uint32_t chunk : members) {
      const Box& box = chunks_[chunk].box;
      start = std::min(start, box.offsets[dim]);
      end = std::max(end, box.offsets[dim] + box.sizes[dim]);
      total += static_cast<double>(box.sizes[dim]);
    }
    bounds[2 * dim] = start;
    bounds[2 * dim + 1] = end;
    if (const double spread = static_cast<double>(end - start) / total; spread > widestSpread)
      std::tie(widest, widestSpread) = std::pair(dim, spread);
  }
  auto startOf = [&](uint32_t chunk) { return chunks_[chunk].box.offsets[widest]; };
  if (rank_ > 0 && !llvm::is_sorted(members, orderBy(startOf)))
    std::ranges::nth_element(members, members.begin() + (node.middle() - node.begin), {}, startOf);
  build(node.left());
  build(node.right());
}

bool BoxIndex::meet(const int64_t* a, const int64_t* b) const {
  for (size_t i = 0; i < 2 * rank_; i += 2)
    if (a[i] >= b[i + 1] || b[i] >= a[i + 1]) return false;
  return true;
}

void BoxIndex::forEachMeeting(const Box& box, const std::function<void(size_t)>& visit) const {
  if (order_.empty() || box.volume() == 0) return;
  InlineVector<int64_t, 16> bounds(2 * rank_);
  writeBounds(box, bounds.data());
  search(root(), bounds.data(), visit);
}

void BoxIndex::search(Node node, const int64_t* bounds, const std::function<void(size_t)>& visit) const {
  if (!meet(boundsOf(node), bounds)) return;
  if (node.isLeaf()) return visit(order_[node.begin]);
  search(node.left(), bounds, visit);
  search(node.right(), bounds, visit);
}

BoxIndex::Pair BoxIndex::findOverlap() const { return order_.empty() ? std::nullopt : overlapWithin(root()); }

BoxIndex::Pair BoxIndex::overlapWithin(Node node) const {
  if (node.isLeaf()) return std::nullopt;
  if (const Pair found = overlapWithin(node.left())) return found;
  if (const Pair found = overlapWithin(node.right())) return found;
  return overlapBetween(node.left(), node.right());
}

BoxIndex::Pair BoxIndex::overlapBetween(Node a, Node b) const {
  if (!meet(boundsOf(a), boundsOf(b))) return std::nullopt;
  if (a.end - a.begin < b.end - b.begin) std::swap(a, b);
  if (a.isLeaf()) return std::minmax<size_t>(order_[a.begin], order_[b.begin]);
  if (const Pair found = overlapBetween(a.left(), b)) return found;
  return overlapBetween(a.right(), b);
}

}  // namespace metatrace::checkpoint
