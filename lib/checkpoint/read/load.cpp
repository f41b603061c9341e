// From read items to filled tensors.

#include "data/device_copies.h"
#include "data/elements.h"
#include "data/values.h"
#include "metatrace/parallel/apply.h"
#include "metatrace/tensor/format.h"
#include "plan/boxes.h"
#include "read/contents.h"
#include "subject.h"

#include <llvm/ADT/STLExtras.h>

namespace metatrace::checkpoint {
namespace {

/// The items that one saved chunk serves.
struct ChunkReads {
  const Entry* entry = nullptr;
  size_t chunk = 0;
  std::vector<size_t> items = {};
};

/// In the order of the files, and of the places in each.
std::vector<ChunkReads> groupByChunk(const Metadata& metadata, std::span<const ReadItem> items) {
  std::map<std::tuple<uint32_t, uint64_t, const Entry*, size_t>, ChunkReads> groups;
  ChunkFinder finder;
  for (size_t i = 0; i < items.size(); ++i) {
    const ReadItem& item = items[i];
    const Entry* entry = metadata.find(item.saved.key);
    const std::optional<size_t> chunk = entry && entry->tensor && item.saved.offsets
                                            ? finder.find(*entry, *item.saved.offsets, item.saved.hint)
                                            : std::nullopt;
    if (!chunk) throw ShapeError(item.saved.key + ": the checkpoint has no such chunk of a tensor");
    const auto& [box, place] = entry->chunks[*chunk];
    if (const Box part{item.savedOffsets, item.lengths}; !liesIn(part, box.sizes))
      throw ShapeError(
          fmt::format("{}: {} does not lie in a chunk of the sizes {}", entry->key, toString(part), box.sizes));
    groups.try_emplace({place.file, place.offset, entry, *chunk}, ChunkReads{entry, *chunk})
        .first->second.items.push_back(i);
  }
  std::vector<ChunkReads> ordered;
  ordered.reserve(groups.size());
  for (auto& [order, group] : groups) ordered.push_back(std::move(group));
  return ordered;
}

void checkTarget(const ReadItem& item, const TensorData& data) {
  const std::string& key = item.saved.key;
  if (!isSame(data.sizes, item.lengths))
    throw ShapeError(
        fmt::format("{}: a part of the sizes {} cannot be read into one of {}", key, item.lengths, data.sizes));
  about(key, [&] { checkData(data); });
  if (elementsSpanned(data.sizes, data.strides) < Box::whole(data.sizes).volume())
    throw ShapeError(key + ": several elements of its destination are the same memory");
}

/// Keeps a chunk open for its items.
struct ChunkReader {
  void fill(const ReadItem& item, const TensorData& data) {
    if (Box::whole(item.lengths).volume() == 0) return;
    contents.aboutChunk(*group.entry, group.chunk, [&] {
      if (!stored.storage) stored = contents.openChunk(*group.entry, group.chunk);
      fillThroughHost(data, [&](const TensorData& host) { readRegion(stored, item.savedOffsets, host); });
      stored.storage->finishCheck();
      contents.checkNotOverwritten(group.entry->chunks[group.chunk]);
    });
  }

  const Contents& contents;
  const ChunkReads& group;
  StoredTensor stored = {};
};

/// The keys whose targets may share memory with another key's, as tied weights do.
std::set<std::string_view> keysThatMeet(std::span<const ReadItem> items, std::span<const TensorData> targets) {
  std::vector<std::tuple<uintptr_t, uintptr_t, std::string_view>> ranges;
  for (size_t i = 0; i < items.size(); ++i) {
    const auto start = reinterpret_cast<uintptr_t>(targets[i].first);
    if (const int64_t span = elementsSpanned(targets[i].sizes, targets[i].strides); span > 0)
      ranges.emplace_back(start, start + span * itemSize(targets[i].dtype), items[i].saved.key);
  }
  llvm::sort(ranges);
  std::set<std::string_view> keys;
  uintptr_t furthest = 0;
  std::string_view furthestKey;
  for (const auto& [start, end, key] : ranges) {
    if (start < furthest && key != furthestKey) keys.insert({key, furthestKey});
    if (end > furthest) std::tie(furthest, furthestKey) = std::pair(end, key);
  }
  return keys;
}

}  // namespace

void Checkpoint::read(std::span<const ReadItem> items, std::span<const TensorData> targets,
                      const ReadOptions& options) const {
  if (items.size() != targets.size()) throw InputError("each read item needs one target");
  std::vector<ChunkReads> groups = groupByChunk(metadata(), items);
  for (size_t i = 0; i < items.size(); ++i) checkTarget(items[i], targets[i]);
  const std::set<std::string_view> tied = keysThatMeet(items, targets);
  const auto inTurn = std::stable_partition(groups.begin(), groups.end(),
                                            [&](const ChunkReads& group) { return !tied.contains(group.entry->key); });
  llvm::sort(inTurn, groups.end(), [](const ChunkReads& a, const ChunkReads& b) { return a.items[0] < b.items[0]; });

  auto readGroup = [&](const ChunkReads& group) {
    ChunkReader reader{*contents_, group};
    for (const size_t position : group.items) reader.fill(items[position], targets[position]);
  };
  const size_t threads = options.threads > 0 ? options.threads : std::min<size_t>(parallel::availableCores(), 8);
  parallel::forEachTask(inTurn - groups.begin(), threads, [&](size_t index) { readGroup(groups[index]); });
  llvm::for_each(llvm::make_range(inTurn, groups.end()), readGroup);
}

void Checkpoint::readInTurn(std::span<const ReadItem> items,
                            const std::function<std::optional<TensorData>(size_t)>& target,
                            const std::function<void(size_t)>& done) const {
  for (const ChunkReads& group : groupByChunk(metadata(), items)) {
    ChunkReader reader{*contents_, group};
    for (const size_t position : group.items) {
      if (const std::optional<TensorData> data = target(position)) {
        checkTarget(items[position], *data);
        reader.fill(items[position], *data);
      }
      done(position);
    }
  }
}

void Checkpoint::load(State& state, const ReadOptions& options) const {
  LoadPlan plan = planner().plan(state, options.isPartial);
  std::unordered_map<std::string, Tensor*> tensors;
  for (const FlatItem& item : flattenAsSaved(state, metadata())) {
    const Entry* entry = metadata().find(item.key);
    if (!entry) continue;
    auto& value = const_cast<State&>(*item.value);
    if (!entry->tensor) {
      value = readBytes(*entry);
      continue;
    }
    Tensor& tensor = *(tensors[item.key] = &std::get<Tensor>(value));
    for (Shard& shard : tensor.shards)
      if (shard.isLocal && !shard.data.first) shard.data = TensorData::allocate(tensor.info.dtype, shard.box.sizes);
  }
  llvm::erase_if(plan, [](const ReadItem& item) { return !item.saved.offsets; });
  std::vector<TensorData> targets;
  for (const ReadItem& item : plan) {
    const Shard& shard = tensors.at(item.wanted.key)->shards[item.wanted.hint];
    if (!isSame(shard.data.sizes, shard.box.sizes) || shard.data.strides.size() != shard.box.sizes.size())
      throw ShapeError(fmt::format("{}: the shard {} has memory of the sizes {}", item.wanted.key, toString(shard.box),
                                   shard.data.sizes));
    targets.push_back(shard.data.narrowed({item.wantedOffsets, item.lengths}));
  }
  read(plan, targets, options);
}

}  // namespace metatrace::checkpoint
