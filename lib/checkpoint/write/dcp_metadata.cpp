#include "dcp_metadata.h"

#include "metatrace/formats/torch_save.h"

#include <fmt/core.h>
#include <llvm/ADT/StringExtras.h>

namespace metatrace::checkpoint {
namespace {

using pickle::Kind;
using pickle::Value;

class MetadataWriter {
public:
  std::string run(const Metadata& metadata) {
    std::vector<Value> files;
    files.reserve(metadata.files.size());
    for (const std::string& file : metadata.files) files.push_back(text(file));
    std::vector<Value> entries;
    std::vector<Value> paths;
    std::vector<Value> places;
    for (const Entry& entry : metadata.entries()) {
      const Value key = text(entry.key);
      entries.insert(entries.end(), {key, entryOf(entry)});
      paths.insert(paths.end(), {key, pathOf(entry.path)});
      for (const Chunk& chunk : entry.chunks)
        if (chunk.place.file != Place::kNoFile)
          places.insert(places.end(), {indexOf(entry, chunk), placeOf(chunk.place, files[chunk.place.file])});
    }
    const Value root =
        instance(inMetadata("Metadata"),
                 {text("state_dict_metadata"), arena_.container(Kind::Dict, entries), text("planner_data"),
                  arena_.container(Kind::Dict, paths), text("storage_data"), arena_.container(Kind::Dict, places)});
    if (const Value own[] = {text(kOwnField), ownFieldOf(metadata)}; !own[1].items().empty())
      arena_.extend(root.state(), Kind::Dict, own);
    return write(root);
  }

private:
  Value text(std::string_view name) { return arena_.borrowed(Kind::String, name); }
  Value inMetadata(std::string_view name) { return arena_.global("torch.distributed.checkpoint.metadata", name); }
  Value instance(Value type, std::initializer_list<Value> fields) {
    return arena_.object(Kind::Instance, type, noArguments_, arena_.container(Kind::Dict, fields));
  }
  Value size(const Ints& sizes) { return arena_.object(Kind::Call, sizeType_, arena_.tuple({arena_.integers(sizes)})); }

  /// The nesting stays pickled, so that PyTorch imports none of the classes that it names.
  Value ownFieldOf(const Metadata& metadata) {
    std::vector<Value> items;
    if (!metadata.notes.empty()) items.insert(items.end(), {text("notes"), pickledNotes(metadata.notes, arena_)});
    if (!metadata.nesting.empty())
      items.insert(items.end(), {text("nesting"), arena_.string(llvm::toHex(metadata.nesting))});
    if (const std::optional<SaveStamp>& stamp = metadata.stamp)
      items.insert(items.end(), {text("stamp"), arena_.tuple({text(stamp->id), arena_.integer(stamp->number),
                                                              arena_.integer(stamp->ranks)})});
    return arena_.container(Kind::Dict, items);
  }

  Value propertiesOf(const TensorInfo& info) {
    constexpr std::string_view kModule = "torch.distributed._shard.sharded_tensor.metadata";
    const int format = info.memoryFormat == MemoryFormat::ChannelsLast ? 1
                       : info.memoryFormat == MemoryFormat::Preserve   ? 2
                                                                       : 0;
    const Value state = arena_.tuple(
        {arena_.global("torch", name(info.dtype)),
         arena_.call("torch.serialization", "_get_layout", {arena_.string(fmt::format("torch.{}", name(info.layout)))}),
         Value::ofBool(info.requiresGrad), arena_.call(kModule, "MEM_FORMAT_ENCODING", {arena_.integer(format)}),
         Value::ofBool(info.isPinned)});
    return arena_.object(Kind::Instance, arena_.global(kModule, "TensorProperties"), noArguments_, state);
  }

  Value entryOf(const Entry& entry) {
    if (!entry.tensor) return arena_.object(Kind::Instance, inMetadata("BytesStorageMetadata"), noArguments_);
    std::vector<Value> chunks;
    chunks.reserve(entry.chunks.size());
    for (const auto& [box, place] : entry.chunks)
      chunks.push_back(instance(chunkType_, {text("offsets"), size(box.offsets), text("sizes"), size(box.sizes)}));
    return instance(inMetadata("TensorStorageMetadata"),
                    {text("properties"), propertiesOf(*entry.tensor), text("size"), size(entry.tensor->sizes),
                     text("chunks"), arena_.container(Kind::List, chunks)});
  }

  Value pathOf(const Path& path) {
    std::vector<Value> parts;
    for (const auto& part : path) {
      const std::string* name = std::get_if<std::string>(&part);
      parts.push_back(name ? text(*name) : arena_.integer(std::get<int64_t>(part)));
    }
    return arena_.container(Kind::Tuple, parts);
  }

  Value indexOf(const Entry& entry, const Chunk& chunk) {
    if (!entry.tensor) return instance(indexType_, {text("fqn"), text(entry.key), text("index"), {}});
    return instance(indexType_,
                    {text("fqn"), text(entry.key), text("index"), arena_.integer(&chunk - entry.chunks.data()),
                     text("offset"), size(chunk.box.offsets)});
  }

  Value placeOf(const Place& place, Value file) {
    const Value info = instance(placeType_, {text("relative_path"), file, text("offset"),
                                             arena_.integer(static_cast<int64_t>(place.offset)), text("length"),
                                             arena_.integer(static_cast<int64_t>(place.length))});
    const Value transforms[] = {text("transform_descriptors"), zstd_};
    if (place.isZstd) arena_.extend(info.state(), Kind::Dict, transforms);
    return info;
  }

  pickle::Arena arena_;
  const Value noArguments_ = arena_.tuple({});
  const Value zstd_ = arena_.container(Kind::List, {text("stream.zstd/1")});
  const Value sizeType_ = arena_.global("torch", "Size");
  const Value chunkType_ = inMetadata("ChunkStorageMetadata");
  const Value indexType_ = inMetadata("MetadataIndex");
  const Value placeType_ = arena_.global("torch.distributed.checkpoint.filesystem", "_StorageInfo");
};

}  // namespace

std::string pickleMetadata(const Metadata& metadata) { return MetadataWriter().run(metadata); }

}  // namespace metatrace::checkpoint
