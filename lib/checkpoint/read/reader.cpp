#include "data/device_copies.h"
#include "data/elements.h"
#include "data/values.h"
#include "metatrace/tensor/format.h"
#include "plan/boxes.h"
#include "read/contents.h"
#include "subject.h"
#include "workers.h"

#include <sched.h>

namespace metatrace::checkpoint {
namespace {

constexpr std::string_view kFormatNames[] = {"dcp", "torch", "safetensors"};

size_t usualThreads() {
  cpu_set_t allowed;
  return ::sched_getaffinity(0, sizeof(allowed), &allowed) == 0 ? std::min(CPU_COUNT(&allowed), 8) : 1;
}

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

}  // namespace

std::string_view name(Format format) { return kFormatNames[static_cast<size_t>(format)]; }

std::optional<Format> parseFormat(std::string_view name) {
  const auto* found = std::ranges::find(kFormatNames, name);
  return found == std::end(kFormatNames) ? std::nullopt : std::optional(static_cast<Format>(found - kFormatNames));
}

Checkpoint::Checkpoint(const std::string& path, const OpenOptions& options)
    : contents_(openContents(path, options, false)) {}

Format Checkpoint::format() const { return contents_->format; }
const Metadata& Checkpoint::metadata() const { return contents_->metadata; }
const LoadPlanner& Checkpoint::planner() const { return *contents_->planner; }
const std::vector<std::string>& Checkpoint::warnings() const { return contents_->warnings; }
std::string Checkpoint::whyNoData(const Entry& entry) const { return contents_->whyNoData(entry); }
Bytes Checkpoint::readBytes(const Entry& entry, size_t chunk) const { return contents_->readBytes(entry, chunk); }

Conversion Checkpoint::metaTensor(const Entry& entry, MetaConverter& converter) const {
  if (!entry.tensor) return {.refusal = "it is no tensor"};
  const TensorInfo& info = *entry.tensor;
  if (info.layout != Layout::Strided) return {.refusal = whyNoData(entry)};
  RealTensor real{.identity = std::shared_ptr<const Entry>(contents_, &entry),
                  .storage = {.nbytes = entry.bytes()},
                  .dtype = info.dtype,
                  .sizes = info.sizes,
                  .strides = rowMajorStrides(info.sizes),
                  .requiresGrad = info.requiresGrad};
  if (const Held* held = contents_->heldOf(entry); held && held->saved) {
    const SavedTensor& saved = *held->saved;
    real.device = saved.device;
    real.traits.isParameter = saved.isParameter;
    if (const StoredTensor& stored = saved.stored; stored.storage) {
      real.storage = {.identity = stored.storage, .nbytes = static_cast<int64_t>(stored.storage->size())};
      real.strides = stored.strides;
      real.offset = stored.offset;
      real.isConj = stored.isConj;
      real.isNeg = stored.isNeg;
    }
  }
  return converter(real, {.name = entry.key});
}

void Checkpoint::stream(const Entry& entry, const Box& box, DType dtype, const ByteSink& sink) const {
  TensorReader reader(*contents_, entry, box);
  forEachSlab(box, TensorReader::kSlabBytes / itemSize(dtype),
              [&](const Box& slab) { sink(reader.read(slab, dtype)); });
}

void Checkpoint::read(std::span<const ReadItem> items, const std::function<std::optional<TensorData>(size_t)>& target,
                      const std::function<void(size_t)>& done, const ReadOptions& options) const {
  const std::vector<ChunkReads> groups = groupByChunk(metadata(), items);
  runTasks(groups.size(), options.threads > 0 ? options.threads : usualThreads(), [&](size_t index) {
    const ChunkReads& group = groups[index];
    const Entry& entry = *group.entry;
    StoredTensor stored;
    auto fill = [&](const ReadItem& item, const TensorData& data) {
      if (!isSame(data.sizes, item.lengths))
        throw ShapeError(fmt::format("{}: a part of the sizes {} cannot be read into one of {}", entry.key,
                                     item.lengths, data.sizes));
      about(entry.key, [&] { checkData(data); });
      if (Box::whole(item.lengths).volume() > 0)
        contents_->aboutChunk(entry, group.chunk, [&] {
          if (!stored.storage) stored = contents_->openChunk(entry, group.chunk);
          fillThroughHost(data, [&](const TensorData& host) { readRegion(stored, item.savedOffsets, host); });
          stored.storage->finishCheck();
        });
    };
    for (const size_t position : group.items) {
      if (const std::optional<TensorData> data = target(position)) fill(items[position], *data);
      if (done) done(position);
    }
  });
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
  std::erase_if(plan, [](const ReadItem& item) { return !item.saved.offsets; });
  auto target = [&](size_t position) {
    const ReadItem& item = plan[position];
    const Shard& shard = tensors.at(item.wanted.key)->shards[item.wanted.hint];
    if (!isSame(shard.data.sizes, shard.box.sizes) || shard.data.strides.size() != shard.box.sizes.size())
      throw ShapeError(fmt::format("{}: the shard {} has memory of the sizes {}", item.wanted.key, toString(shard.box),
                                   shard.data.sizes));
    return shard.data.narrowed({item.wantedOffsets, item.lengths});
  };
  read(plan, target, nullptr, options);
}

}  // namespace metatrace::checkpoint
