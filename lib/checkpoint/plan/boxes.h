#pragma once

#include "metatrace/checkpoint/metadata.h"

#include <algorithm>
#include <functional>

namespace metatrace::checkpoint {

inline bool isSame(const Ints& a, const Ints& b) { return std::ranges::equal(a, b); }

struct IntsOrder {
  bool operator()(const Ints& a, const Ints& b) const { return std::ranges::lexicographical_compare(a, b); }
};

/// `float32[8, 4]`, or that it is no tensor.
std::string kindText(const std::optional<TensorInfo>& tensor);
/// `[0:4, 2:3]`.
std::string toString(const Box& box);
bool liesIn(const Box& box, const Ints& sizes);
/// The boxes must meet.
Box intersection(const Box& a, const Box& b);
/// `box`, counted from the corner `origin`.
Box relativeTo(Box box, const Ints& origin);

/// Consecutive indices along one dimension.
struct Run {
  int64_t start;
  int64_t length;
};

/// Piece `index` of `count`, as `torch.chunk` cuts: the last ones may be short or empty.
inline Run chunkOf(Run whole, int64_t count, int64_t index) {
  const int64_t piece = whole.length / count + (whole.length % count == 0 ? 0 : 1);
  const auto start = static_cast<int64_t>(std::min<__int128_t>(__int128_t{piece} * index, whole.length));
  return {whole.start + start, std::min(piece, whole.length - start)};
}

/// Cuts a box into consecutive pieces of its row-major order, each of at most `volume` elements.
void forEachSlab(const Box& box, int64_t volume, const std::function<void(const Box&)>& visit);

/// The position of the chunk at these offsets, which is looked for at `hint` first. One that has elements wins.
class ChunkFinder {
public:
  std::optional<size_t> find(const Entry& entry, const Ints& offsets, size_t hint);

private:
  std::unordered_map<const Entry*, std::vector<size_t>> sorted_;
};

/// A tree of bounding boxes over the chunks that have elements. Each node splits its chunks in half along the dimension
/// where they spread most, so a search costs about the logarithm of their number however they were cut.
class BoxIndex {
public:
  /// The chunks must be of one rank, and outlive it.
  explicit BoxIndex(std::span<const Chunk> chunks);

  void forEachMeeting(const Box& box, const std::function<void(size_t)>& visit) const;
  /// Two chunks that share an element.
  std::optional<std::pair<size_t, size_t>> findOverlap() const;

private:
  /// A node is a range of `order_`. Its children are the halves.
  struct Node {
    size_t number;
    size_t begin;
    size_t end;

    bool isLeaf() const { return end - begin == 1; }
    size_t middle() const { return begin + (end - begin) / 2; }
    Node left() const { return {number + 1, begin, middle()}; }
    Node right() const { return {number + 2 * (middle() - begin), middle(), end}; }
  };
  using Pair = std::optional<std::pair<size_t, size_t>>;

  Node root() const { return {0, 0, order_.size()}; }
  /// A start and an end for each dimension.
  const int64_t* boundsOf(Node node) const { return bounds_.data() + 2 * rank_ * node.number; }
  bool meet(const int64_t* a, const int64_t* b) const;
  void build(Node node);
  void search(Node node, const int64_t* bounds, const std::function<void(size_t)>& visit) const;
  Pair overlapWithin(Node node) const;
  Pair overlapBetween(Node a, Node b) const;

  std::span<const Chunk> chunks_;
  size_t rank_ = 0;
  std::vector<uint32_t> order_;
  std::vector<int64_t> bounds_;
};

}  // namespace metatrace::checkpoint
