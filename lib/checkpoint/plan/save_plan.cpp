#include "metatrace/checkpoint/planner.h"
#include "metatrace/formats/stored_tensor.h"
#include "metatrace/tensor/format.h"
#include "plan/boxes.h"
#include "subject.h"

#include <llvm/ADT/STLExtras.h>

#include <algorithm>
#include <map>

namespace metatrace::checkpoint {
namespace {

SavePlan planItems(const State& state, bool listsOthers) {
  SavePlan plan;
  for (const FlatItem& item : flatten(state)) {
    const Tensor* tensor = std::get_if<Tensor>(item.value);
    if (!tensor) {
      WriteItem& planned = plan.emplace_back();
      planned.id.key = item.key;
      planned.path = item.path;
      continue;
    }
    for (size_t i = 0; i < tensor->shards.size(); ++i)
      if (const Shard& shard = tensor->shards[i]; shard.isLocal || listsOthers)
        plan.push_back(
            {{item.key, shard.box.offsets, i}, item.path, tensor->info, shard.box.sizes, shard.data.device.isCuda()});
  }
  return plan;
}

Box boxOf(const WriteItem& item) { return {item.id.offsets.value_or(Ints()), item.chunkSizes}; }

/// The ranks that offer one chunk.
struct Offers {
  size_t entry;
  size_t chunk;
  std::vector<std::pair<size_t, WriteItem*>> ranks = {};
};

class Merger {
public:
  void offer(size_t rank, WriteItem& item) {
    Entry& entry = entryOf(item);
    const Box box = boxOf(item);
    if (item.tensor && !liesIn(box, item.tensor->sizes))
      throw ShapeError(
          fmt::format("{}: the chunk {} does not lie in {}", entry.key, toString(box), kindText(item.tensor)));
    const size_t index = metadata.indexOf(entry);
    const auto [known, isNew] = byOffsets_[index].try_emplace(box.offsets, offers.size());
    if (isNew) {
      offers.push_back({index, entry.chunks.size()});
      entry.chunks.push_back({box});
    }
    Offers& offered = offers[known->second];
    if (Box& taken = entry.chunks[offered.chunk].box; taken != box) {
      if (box.volume() == 0) return;
      if (taken.volume() > 0)
        throw ShapeError(fmt::format("{}: the chunks {} and {} overlap", entry.key, toString(taken), toString(box)));
      taken = box;
      offered.ranks.clear();
    }
    offered.ranks.emplace_back(rank, &item);
  }

  Metadata metadata;
  std::vector<Offers> offers;

private:
  Entry& entryOf(const WriteItem& item) {
    Entry* entry = metadata.find(item.id.key);
    if (!entry) {
      entry = &metadata.add({item.id.key, item.path, item.tensor});
      about(entry->key, [&] { entry->bytes(); });
      byOffsets_.emplace_back();
    }
    const std::optional<TensorInfo>& known = entry->tensor;
    if (known && item.tensor ? known->dtype != item.tensor->dtype || !isSame(known->sizes, item.tensor->sizes)
                             : known || item.tensor)
      throw ShapeError(
          fmt::format("{}: one rank has {}, and another {}", entry->key, kindText(known), kindText(item.tensor)));
    return *entry;
  }

  std::vector<std::map<Ints, size_t, IntsOrder>> byOffsets_;
};

void checkTiling(const Entry& entry, const TensorInfo& tensor, bool allowsGaps) {
  if (const auto pair = BoxIndex(entry.chunks).findOverlap())
    throw ShapeError(fmt::format("{}: the chunks {} and {} overlap", entry.key, toString(entry.chunks[pair->first].box),
                                 toString(entry.chunks[pair->second].box)));
  int64_t filled = 0;
  for (const Chunk& chunk : entry.chunks) filled += chunk.box.volume();
  if (const int64_t volume = Box::whole(tensor.sizes).volume(); filled < volume && !allowsGaps)
    throw ShapeError(fmt::format("{}: the chunks hold only {} of its {} elements", entry.key, filled, volume));
}

}  // namespace

bool ItemId::operator==(const ItemId& other) const {
  return key == other.key && (offsets && other.offsets ? isSame(*offsets, *other.offsets) : !offsets && !other.offsets);
}

int64_t WriteItem::bytes() const { return tensor ? contiguousBytes(chunkSizes, tensor->dtype) : 0; }

SavePlan planSave(const State& state) { return planItems(state, false); }

SavePlan planMetadata(const State& state) { return planItems(state, true); }

Metadata mergePlans(std::span<SavePlan> plans, const MergeOptions& options) {
  Merger merger;
  for (size_t rank = 0; rank < plans.size(); ++rank)
    for (WriteItem& item : plans[rank]) merger.offer(rank, item);
  for (const Entry& entry : merger.metadata.entries())
    if (entry.tensor) checkTiling(entry, *entry.tensor, options.allowsGaps);

  // What only one rank can write is counted first, so that the rest evens the loads out.
  std::stable_partition(merger.offers.begin(), merger.offers.end(),
                        [](const Offers& offers) { return offers.ranks.size() == 1; });
  std::vector<int64_t> loads(plans.size());
  std::vector<std::vector<WriteItem*>> kept(plans.size());
  for (const Offers& offers : merger.offers) {
    auto loadOf = [&](const auto& offer) { return options.prefersLowestRank ? 0 : loads[offer.first]; };
    const auto [rank, item] = *std::ranges::min_element(offers.ranks, {}, loadOf);
    loads[rank] += std::max<int64_t>(item->bytes(), 1);
    item->id.hint = offers.chunk;
    kept[rank].push_back(item);
  }
  for (size_t rank = 0; rank < plans.size(); ++rank) {
    llvm::sort(kept[rank]);  // Back in the plan's order.
    SavePlan plan;
    for (WriteItem* item : kept[rank]) plan.push_back(std::move(*item));
    plans[rank] = std::move(plan);
  }
  return std::move(merger.metadata);
}

}  // namespace metatrace::checkpoint
