#include "metatrace/checkpoint/planner.h"
#include "metatrace/tensor/format.h"
#include "plan/boxes.h"
#include "plan/nest.h"

#include <mutex>

namespace metatrace::checkpoint {

struct LoadPlanner::Indexes {
  struct Slot {
    std::once_flag once;
    std::unique_ptr<BoxIndex> index;
    std::optional<std::pair<size_t, size_t>> overlap;
  };

  std::vector<Slot> slots;
};

LoadPlanner::LoadPlanner(const Metadata& metadata)
    : metadata_(metadata), indexes_(new Indexes{std::vector<Indexes::Slot>(metadata.entries().size())}) {}
LoadPlanner::LoadPlanner(LoadPlanner&&) noexcept = default;
LoadPlanner::~LoadPlanner() = default;

void LoadPlanner::forEachOverlap(const Entry& entry, const Box& box,
                                 const std::function<void(size_t, const Box&)>& visit) const {
  if (!entry.tensor) throw ShapeError(entry.key + ": it is no tensor");
  if (!liesIn(box, entry.tensor->sizes))
    throw ShapeError(fmt::format("{}: {} does not lie in its sizes {}", entry.key, toString(box), entry.tensor->sizes));
  Indexes::Slot& slot = indexes_->slots.at(metadata_.indexOf(entry));
  std::call_once(slot.once, [&] {
    slot.index = std::make_unique<BoxIndex>(entry.chunks);
    slot.overlap = slot.index->findOverlap();
  });
  if (const auto pair = slot.overlap)
    throw InputError(fmt::format("{}: the saved chunks {} and {} overlap", entry.key,
                                 toString(entry.chunks[pair->first].box), toString(entry.chunks[pair->second].box)));

  InlineVector<size_t, 8> met;
  slot.index->forEachMeeting(box, [&](size_t chunk) { met.push_back(chunk); });
  int64_t missing = box.volume();
  for (const size_t chunk : met) missing -= intersection(box, entry.chunks[chunk].box).volume();
  if (missing > 0)
    throw InputError(fmt::format("{}: no saved chunk holds {} of the {} elements of {}", entry.key, missing,
                                 box.volume(), toString(box)));
  for (const size_t chunk : met) visit(chunk, intersection(box, entry.chunks[chunk].box));
}

LoadPlan LoadPlanner::plan(const State& state, bool isPartial) const {
  LoadPlan plan;
  const std::vector<FlatItem> items = flattenAsSaved(state, metadata_);
  plan.reserve(2 * items.size());
  for (const FlatItem& item : items) {
    const Tensor* tensor = std::get_if<Tensor>(item.value);
    const Entry* entry = metadata_.find(item.key);
    if (!entry && isPartial) continue;
    if (!entry) throw ShapeError(item.key + ": the checkpoint has no such key");
    if (!entry->tensor) {
      plan.push_back({{item.key}, {item.key}});
      continue;
    }
    if (!tensor) throw ShapeError(item.key + ": it was saved as a tensor, but is wanted as another value");
    if (!isSame(entry->tensor->sizes, tensor->info.sizes))
      throw ShapeError(fmt::format("{}: it was saved with the sizes {}, but is wanted with {}", item.key,
                                   entry->tensor->sizes, tensor->info.sizes));
    for (size_t i = 0; i < tensor->shards.size(); ++i) {
      const Box& wanted = tensor->shards[i].box;
      if (!tensor->shards[i].isLocal) continue;
      forEachOverlap(*entry, wanted, [&](size_t chunk, const Box& shared) {
        const Ints& saved = entry->chunks[chunk].box.offsets;
        plan.push_back({{item.key, saved, chunk},
                        {item.key, wanted.offsets, i},
                        relativeTo(shared, saved).offsets,
                        relativeTo(shared, wanted.offsets).offsets,
                        shared.sizes});
      });
    }
  }
  return plan;
}

}  // namespace metatrace::checkpoint
