#pragma once

// Who writes and reads what. Plans need no data. They throw ShapeError, with the key, where shards or sizes do not fit.

#include "metatrace/checkpoint/metadata.h"

#include <functional>

namespace metatrace::checkpoint {

struct ItemId {
  std::string key;
  /// Those of the chunk. A bytes item has none.
  std::optional<Ints> offsets = std::nullopt;
  /// Where the chunk probably is in its tensor's list. It is no part of the identity.
  size_t hint = 0;

  bool operator==(const ItemId& other) const;
};

struct WriteItem {
  ItemId id;
  Path path = {};
  /// Absent for a bytes item.
  std::optional<TensorInfo> tensor = std::nullopt;
  Ints chunkSizes = {};
  bool isOnGpu = false;

  /// Of the chunk. 0 for a bytes item.
  int64_t bytes() const;
};

/// It holds no data, so it can serve every save until the state's keys, sizes or sharding change.
using SavePlan = std::vector<WriteItem>;

/// One item for each local shard, and for each other value.
SavePlan planSave(const State& state);
/// The same for every shard, local or not, from which `mergePlans` gives a whole checkpoint's metadata in one process.
SavePlan planMetadata(const State& state);

struct MergeOptions {
  /// Gives an item that several ranks offer to the lowest, rather than to the one with the fewest bytes so far.
  bool prefersLowestRank = false;
  /// Lets chunks leave parts of a tensor out, as when each rank saves on its own.
  bool allowsGaps = false;
};

/// Leaves each item in the plan of one rank, and returns the metadata, without places. The chunks of a tensor must be
/// in bounds, be disjoint and fill it.
Metadata mergePlans(std::span<SavePlan> plans, const MergeOptions& options = {});

struct ReadItem {
  ItemId saved;
  ItemId wanted;
  /// Where the overlap starts within each chunk. All three are empty for a bytes item.
  Ints savedOffsets = {};
  Ints wantedOffsets = {};
  Ints lengths = {};
};

using LoadPlan = std::vector<ReadItem>;

/// Finds saved chunks through a tree of boxes, which is built once for each tensor. Any thread may use it. The metadata
/// must outlive it.
class LoadPlanner {
public:
  explicit LoadPlanner(const Metadata& metadata);
  LoadPlanner(LoadPlanner&&) noexcept;
  ~LoadPlanner();

  /// One item for each local shard and saved chunk that intersect, and for each other value. A dict that was saved as
  /// one value, as PyTorch 2.0 did, is one item. `isPartial` skips keys that were not saved.
  LoadPlan plan(const State& state, bool isPartial = false) const;

  /// Visits the position of each chunk that meets `box`, with what they share. Throws InputError if the chunks overlap,
  /// or leave a part of the box out.
  void forEachOverlap(const Entry& entry, const Box& box, const std::function<void(size_t, const Box&)>& visit) const;

private:
  struct Indexes;

  const Metadata& metadata_;
  std::unique_ptr<Indexes> indexes_;
};

}  // namespace metatrace::checkpoint
