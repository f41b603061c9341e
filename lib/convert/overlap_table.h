#pragma once

// Infers which tensors share memory from their addresses.
//
// A span is the range of bytes under one or more fakes. Spans that overlap, directly or through others, form a block,
// which has one storage. Each fake holds its span and each span its block, so both end with their last fake.

#include "geometry.h"
#include "metatrace/convert/fake_tensor.h"
#include "weak_table.h"

#include <compare>
#include <map>

namespace metatrace {

class OverlapTable {
public:
  OverlapTable() = default;
  OverlapTable(const OverlapTable&) = delete;
  OverlapTable& operator=(const OverlapTable&) = delete;
  /// Lets go of the owners, though their fakes live on.
  ~OverlapTable();

  /// Whether the description has memory that another's could overlap.
  static bool covers(const RealTensor& real);

  /// Makes `fake` a tensor of `meta` on the storage of the block that `real` falls into, and gives it its claim. Where
  /// that block grows downwards or swallows another, the fakes already there are moved. Throws Unsupported, and changes
  /// nothing, if no start of the storage is a whole number of elements from every tensor on it.
  void place(FakeTensor& fake, TensorMeta meta, const RealTensor& real, Geometry& geometry, const ShapeEnv& env);
  /// Lets later tensors move a fake that `place` has made, now that it has its final address.
  static void enlist(const std::shared_ptr<FakeTensor>& fake);

  /// Whether a fake was placed at the very memory that `real` describes.
  static bool isAt(const FakeTensor& fake, const RealTensor& real);

  void sweep();
  size_t size() const { return spans_.size(); }

private:
  struct Block;
  struct Span;
  struct Claim;

  /// Spans of like length are kept together, which bounds how far below a range one that overlaps it can start.
  struct Key {
    DeviceType deviceType;
    int16_t deviceIndex;
    int lengthBits;
    uintptr_t start, end = 0;
    /// Claims on one range that rest on the lives of different objects end apart.
    uint64_t guarantor = 0;

    auto operator<=>(const Key&) const = default;
  };

  static Key keyOf(const RealTensor& real);
  std::shared_ptr<Span> liveSpan(const Key& key) const;
  std::vector<std::shared_ptr<Block>> blocksOverlapping(const Key& key) const;

  std::map<Key, std::weak_ptr<Span>> spans_;
  /// Bit n is set once a span's length has had n bits.
  uint64_t lengthsSeen_ = 0;
  SweepSchedule schedule_;
};

}  // namespace metatrace
