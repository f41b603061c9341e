#include "dcp_metadata.h"

#include "file_names.h"
#include "metatrace/formats/safetensors.h"
#include "metatrace/formats/torch_save.h"
#include "metatrace/tensor/format.h"
#include "plan/boxes.h"
#include "subject.h"

#include <llvm/ADT/STLExtras.h>
#include <llvm/ADT/StringExtras.h>
#include <llvm/ADT/StringMap.h>

namespace metatrace::checkpoint {
namespace {

using pickle::Kind;
using pickle::Value;

/// Modules have moved between releases, and frameworks derive classes of their own, so a class is told by its fields.
Value fieldsOf(Value object, std::string_view what) {
  const Value state = object.state();
  if (!state.is(Kind::Dict)) throw InputError(fmt::format("{} stands where {} should", describe(object), what));
  return state;
}

uint64_t sizeField(Value fields, std::string_view key) {
  const int64_t number = fields.field(key).integer().value_or(-1);
  if (number < 0) throw InputError(fmt::format("its {} is {}", key, describe(fields.field(key))));
  return number;
}

template <class Visit>
void forEachPair(Value dict, std::string_view what, const Visit& visit) {
  if (!isDictionary(dict))
    throw InputError(fmt::format("it is no checkpoint's metadata: its {} is {}", what, describe(dict)));
  const std::vector<Value> items = dictionaryItems(dict);
  for (size_t i = 0; i < items.size(); i += 2) visit(items[i], items[i + 1]);
}

TensorInfo readInfo(Value fields) {
  constexpr MemoryFormat kFormats[] = {MemoryFormat::Contiguous, MemoryFormat::ChannelsLast, MemoryFormat::Preserve};
  const Value properties = fields.field("properties").state();
  const uint64_t format = properties[3].arguments()[0].integer().value_or(0);
  StoredTensor kind = pickledKind(properties[0], fields.field("size"));
  TensorInfo info{kind.dtype,
                  kind.sizes,
                  pickledLayout(properties[1]),
                  kFormats[format < std::size(kFormats) ? format : 0],
                  properties[2].isTrue(),
                  properties[4].isTrue(),
                  std::move(kind.unknownDType)};
  contiguousBytes(info.sizes, info.dtype);
  return info;
}

class MetadataReader {
public:
  /// A pickle can name one list many times, so its length bounds the chunks.
  MetadataReader(Value root, size_t length) : budget_(length) {
    const Value fields = root.state();
    if (!fields.is(Kind::Dict))
      throw InputError(
          fmt::format("it is a pickle of {}, not a checkpoint's metadata or a torch.save file", describe(root)));
    if (const Value version = fields.field("version"); !version.is(Kind::None))
      checkDcpVersion(version.is(Kind::String) ? std::string(version.text()) : describe(version));
    forEachPair(fields.field("state_dict_metadata"), "state_dict_metadata", [&](Value key, Value entry) {
      if (!key.is(Kind::String)) throw InputError(fmt::format("the key {} is no string", describe(key)));
      about(key.text(), [&] { readEntry(metadata.add({std::string(key.text())}), entry); });
    });
    forEachPair(fields, "state", [&](Value name, Value value) { readOtherField(name.text(), value); });
    forEachPair(fields.field("storage_data"), "storage_data", [&](Value index, Value info) {
      const Value id = fieldsOf(index, "an item's index");
      about(id.field("fqn").text(), [&] { readPlace(id, fieldsOf(info, "an item's place")); });
    });
  }

  Metadata metadata;

private:
  void spend(size_t count) {
    if (count > budget_) throw InputError("it repeats its own parts too often");
    budget_ -= count;
  }

  /// A planner of the user's own may add fields, and keep anything in `planner_data`.
  void readOtherField(std::string_view name, Value value) {
    constexpr std::string_view kPyTorchs[] = {"state_dict_metadata", "storage_data", "storage_meta", "version"};
    if (value.is(Kind::None) || llvm::is_contained(kPyTorchs, name)) return;
    if (name == kOwnField) return readOwnField(value);
    bool isPaths = name == "planner_data" && value.is(Kind::Dict);
    if (isPaths)
      forEachPair(value, name, [&](Value key, Value path) {
        isPaths &= path.is(Kind::Tuple);
        readPath(key, path);
      });
    if (!isPaths) metadata.plannerFields.emplace_back(name);
  }

  void readOwnField(Value own) {
    metadata.notes = unpickledNotes(own.field("notes"));
    if (!llvm::tryGetFromHex(own.field("nesting").text(), metadata.nesting))
      throw InputError("its record of the dicts and lists is damaged");
    if (const Value stamp = own.field("stamp"); stamp.is(Kind::Tuple))
      metadata.stamp = {std::string(stamp[0].text()), stamp[1].integer().value_or(0), stamp[2].integer().value_or(0)};
  }

  void readEntry(Entry& entry, Value object) {
    if (object.callee()[1].text() == "BytesStorageMetadata") return entry.chunks.resize(1);
    const Value fields = fieldsOf(object, "a tensor's metadata");
    const TensorInfo& info = entry.tensor.emplace(readInfo(fields));
    const Value chunks = fields.field("chunks");
    if (!chunks.is(Kind::List) && !chunks.is(Kind::Tuple)) throw InputError("its chunks are no list");
    spend(chunks.items().size());
    entry.chunks.reserve(chunks.items().size());
    for (const Value item : chunks.items()) {
      const Value chunk = fieldsOf(item, "a chunk");
      entry.chunks.push_back({{pickledInts(chunk.field("offsets")), pickledInts(chunk.field("sizes"))}});
      if (const Box& box = entry.chunks.back().box; !liesIn(box, info.sizes))
        throw InputError(fmt::format("the chunk {} does not lie in its sizes {}", toString(box), info.sizes));
    }
  }

  void readPath(Value key, Value parts) {
    Entry* entry = entryOf(key);
    if (!entry || !parts.is(Kind::Tuple) || parts.items().empty() || parts.items().size() > pickle::kDeepestNesting)
      return;
    Path path;
    std::string joined;
    for (const Value part : parts.items()) {
      const std::optional<int64_t> position = part.integer();
      const std::string text = position ? std::to_string(*position) : std::string(part.text());
      (path.empty() ? joined : joined += '.') += text;
      if (joined.size() > entry->key.size()) return;
      position ? path.emplace_back(*position) : path.emplace_back(text);
    }
    if (joined == entry->key) entry->path = std::move(path);
  }

  Entry* entryOf(Value key) {
    if (!last_ || last_->key != key.text()) last_ = metadata.find(name_.assign(key.text()));
    return last_;
  }

  void readPlace(Value id, Value fields) {
    const std::string_view file = fields.field("relative_path").text();
    const auto [known, isNew] = files_.try_emplace(file, metadata.files.size());
    if (isNew) checkInside(metadata.files.emplace_back(file));
    Place place{known->second, false, sizeField(fields, "offset"), sizeField(fields, "length")};
    for (const Value transform : fields.field("transform_descriptors").items()) {
      const std::string_view name = transform.text();
      if (place.isZstd || (name != "stream.zstd/1" && !name.starts_with("stream.zstd/1.")))
        throw InputError(fmt::format("it is stored through the unknown transform {}", describe(transform)));
      place.isZstd = true;
    }

    Entry* entry = entryOf(id.field("fqn"));
    const Value offsets = id.field("offset");
    if (!entry || entry->tensor.has_value() == offsets.is(Kind::None)) return;
    const size_t hint = id.field("index").integer().value_or(0);
    if (const auto chunk = entry->tensor ? finder_.find(*entry, pickledInts(offsets), hint) : 0)
      entry->chunks[*chunk].place = place;
  }

  size_t budget_;
  llvm::StringMap<uint32_t> files_;
  ChunkFinder finder_;
  Entry* last_ = nullptr;
  std::string name_;
};

}  // namespace

Metadata parseMetadata(std::string_view bytes) {
  pickle::Arena arena;
  return MetadataReader(pickle::read(bytes, arena).root, bytes.size()).metadata;
}

}  // namespace metatrace::checkpoint
