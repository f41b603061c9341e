#include "convert/outputs.h"
#include "data/elements.h"
#include "metatrace/checkpoint/writer.h"
#include "plan/boxes.h"
#include "subject.h"

#include <llvm/ADT/ScopeExit.h>

namespace metatrace::checkpoint {
namespace {

using pickle::Kind;
using pickle::Value;

/// Builds the values of one `torch.save` file. What comes from such a file is copied as it stands, so it keeps its
/// class, strides and sharing.
class TorchValues {
public:
  TorchValues(ConversionJob& job, std::span<const Output> outputs)
      : job_(job), contents_(job.source.contents()), outputs_(outputs) {
    for (const TorchArchive& archive : contents_.archives) writer.adopt(archive);
  }

  Value flat() {
    std::vector<Value> items;
    for (const Output& output : outputs_)
      items.insert(items.end(), {writer.arena().string(output.entry.key), valueOf(output)});
    return writer.arena().container(Kind::Dict, items);
  }

  Value nested() {
    if (contents_.nest && job_.options.stripPrefix.empty()) {
      for (const Output& output : outputs_) chosen_[contents_.metadata.indexOf(*output.source)] = &output;
      return pruned(*contents_.nest, contents_.archives[0].root()).value_or(writer.arena().container(Kind::Dict, {}));
    }
    std::vector<const Path*> paths;
    for (const Output& output : outputs_) paths.push_back(&output.entry.path);
    return paths.empty() ? flat() : built(nestOf(paths));
  }

  TorchWriter writer;

private:
  /// The source's own containers, so that integer keys, empty dicts and a state dict's `_metadata` stay.
  std::optional<Value> pruned(const Nest& nest, Value original) {
    if (nest.item != Nest::kNoItem)
      return chosen_.contains(nest.item) ? std::optional(valueOf(*chosen_[nest.item])) : std::nullopt;
    if (nest.children.empty()) return job_.options.only.empty() ? std::optional(original) : std::nullopt;
    const std::vector<Value> pairs = dictionaryItems(original);
    std::vector<Value> items;
    bool keepsAny = false;
    for (size_t i = 0; i < nest.children.size(); ++i) {
      const std::optional<Value> child = pruned(nest.children[i], nest.isList() ? original[i] : pairs[2 * i + 1]);
      keepsAny |= child.has_value();
      if (child && !nest.isList()) items.push_back(pairs[2 * i]);
      if (child || nest.isList()) items.push_back(child.value_or(Value()));
    }
    return keepsAny ? std::optional(writer.arena().withItems(original, items)) : std::nullopt;
  }

  Value built(const Nest& nest) {
    if (nest.item != Nest::kNoItem) return valueOf(outputs_[nest.item]);
    std::vector<Value> items;
    for (const Nest& child : nest.children) {
      if (!nest.isList()) items.push_back(writer.arena().string(textOf(child.name)));
      items.push_back(built(child));
    }
    return items.empty() ? Value() : writer.arena().container(nest.isList() ? Kind::List : Kind::Dict, items);
  }

  Value valueOf(const Output& output) {
    const std::optional<TensorInfo>& tensor = output.entry.tensor;
    if (const Held* held = contents_.heldOf(*output.source); held && held->archive) {
      const std::optional<SavedTensor>& saved = held->saved;
      if (tensor && saved && saved->stored.storage &&
          (saved->stored.dtype != tensor->dtype || saved->stored.isBigEndian))
        writer.replace(saved->core, castWithStorage(*saved, tensor->dtype));
      return held->value;
    }
    if (tensor)
      return writer.contiguousTensor(tensor->dtype, tensor->sizes, job_.elementsOf(output, Box::whole(tensor->sizes)));
    const Source bytes = sourceOwning(job_.source.readBytes(*output.source).archive);
    writer.adopt(aboutFile(output.source->key, [&]() -> TorchArchive& { return items_.emplace_back(bytes); }));
    return items_.back().root();
  }

  /// Casting the whole storage keeps its views on one.
  Value castWithStorage(const SavedTensor& saved, DType dtype) {
    const StoredTensor& stored = saved.stored;
    Value& storage = castStorages_[{stored.storage.get(), stored.dtype}];
    if (storage.is(Kind::None)) {
      const auto count = static_cast<int64_t>(stored.storage->size() / itemSize(stored.dtype));
      const StoredTensor all{stored.storage, stored.dtype, {count}, {1}, 0, false, false, stored.isBigEndian};
      auto produce = [all, dtype](const ByteSink& sink) {
        std::string slab;
        forEachSlab(Box::whole(all.sizes), 1 << 18, [&](const Box& part) {
          slab.resize(part.volume() * itemSize(dtype));
          readRegion(all, part.offsets, {slab.data(), dtype, part.sizes, {1}});
          sink(slab);
        });
      };
      storage = writer.storage(dtype, contiguousBytes({count}, dtype), produce, toString(saved.device));
    }
    StoredTensor layout = stored;
    layout.dtype = dtype;
    return writer.tensor(storage, layout, saved.requiresGrad && !saved.isParameter);
  }

  ConversionJob& job_;
  const Contents& contents_;
  std::span<const Output> outputs_;
  std::map<size_t, const Output*> chosen_;
  std::deque<TorchArchive> items_;
  std::map<std::pair<const CheckedBytes*, DType>, Value> castStorages_;
};

}  // namespace

void writeTorch(ConversionJob& job, std::span<const Output> outputs, bool isShard, const ByteSink& sink) {
  TorchValues values(job, outputs);
  const Value root = isShard ? values.flat() : values.nested();
  // A storage that is copied as it stands names no file when it fails.
  const Contents& contents = job.source.contents();
  aboutFile(contents.archives.size() == 1 ? contents.folder + contents.metadata.files[0] : contents.folder,
            [&] { values.writer.write(root, sink); });
}

void writeSafetensors(ConversionJob& job, std::span<const Output> outputs, const ByteSink& sink) {
  std::vector<std::pair<const Output*, TensorInfo>> tensors;
  for (const Output& output : outputs)
    if (output.entry.tensor) tensors.emplace_back(&output, *output.entry.tensor);
  // Wider elements come first, so that all are aligned.
  std::ranges::stable_sort(tensors, std::greater(), [](const auto& tensor) { return itemSize(tensor.second.dtype); });
  SafetensorsFile file{{}, job.source.contents().notes};
  file.notes.try_emplace("format", "pt");
  for (const auto& [output, info] : tensors)
    file.tensors.push_back({output->entry.key, {.dtype = info.dtype, .sizes = info.sizes}});
  sink(safetensorsHeader(file));
  for (const auto& [output, info] : tensors) job.elementsOf(*output, Box::whole(info.sizes))(sink);
}

void writeDcp(ConversionJob& job, const std::string& folder) {
  const Mesh& mesh = job.options.mesh;
  std::vector<SavePlan> plans(mesh.ranks());
  std::unordered_map<std::string, const Output*> outputs;
  for (const Output& output : job.outputs) {
    const Entry& entry = output.entry;
    outputs[entry.key] = &output;
    for (size_t rank = 0; rank < plans.size(); ++rank) {
      WriteItem& item = plans[rank].emplace_back(WriteItem{{entry.key}, entry.path, entry.tensor});
      if (const auto box = entry.tensor ? mesh.boxOf(entry.tensor->sizes, static_cast<int64_t>(rank)) : std::nullopt)
        std::tie(item.id.offsets, item.chunkSizes) = std::pair(box->offsets, box->sizes);
    }
  }
  Metadata metadata = mergePlans(plans);

  const FileSystemWriter writer(folder, {.overwrites = job.options.overwrites});
  writer.prepare();
  std::vector<WriteResult> results;
  auto removal = llvm::make_scope_exit([&] { writer.discard(results); });
  for (size_t rank = 0; rank < plans.size(); ++rank) {
    auto dataOf = [&](size_t position) -> ItemData {
      const WriteItem& item = plans[rank][position];
      const Output& output = *outputs[item.id.key];
      if (!item.id.offsets) return job.source.readBytes(*output.source);
      return [&job, elements = job.elementsOf(output, {*item.id.offsets, item.chunkSizes})](const ByteSink& sink) {
        elements(job.counting(sink));
      };
    };
    if (plans[rank].empty()) continue;
    std::ranges::move(writer.write(static_cast<int64_t>(rank), plans[rank], dataOf), std::back_inserter(results));
    ++job.result.files;
  }
  removal.release();
  writer.commit(std::move(metadata), results);
}

}  // namespace metatrace::checkpoint
