// From files of any format to one list of entries.

#include "dcp_metadata.h"
#include "file_names.h"
#include "metatrace/formats/foreign_file.h"
#include "metatrace/formats/mapped_file.h"
#include "metatrace/formats/zip.h"
#include "metatrace/tensor/format.h"
#include "plan/boxes.h"
#include "read/contents.h"
#include "read/locate.h"
#include "subject.h"

#include <llvm/ADT/StringMap.h>
#include <llvm/ADT/StringSet.h>

namespace metatrace::checkpoint {
namespace {

enum class FileKind : uint8_t { Metadata, Torch, Safetensors, Index };

FileKind kindOfFile(ByteSource& source) {
  const std::string start = source.readUpTo(0, 512);
  if (startsLikeSafetensors(start)) return FileKind::Safetensors;
  if (ZipArchive::hasSignature(start) || TorchArchive::isLegacy(start)) return FileKind::Torch;
  if (start.starts_with("\x80")) return FileKind::Metadata;
  if (startsLikeIndex(start)) return FileKind::Index;
  if (start.size() > 262 && start.substr(257, 5) == "ustar")
    throw InputError("it is a tar file: unpack it, or if PyTorch 0.1 saved it, save it again with a later release");
  const std::string_view kind = describeForeignFile(start);
  throw InputError(kind.empty() ? "it is no checkpoint of torch.save, safetensors or torch.distributed.checkpoint"
                                : fmt::format("it is no checkpoint: it is {}", kind));
}

struct PickleTree {
  using Node = pickle::Value;

  static NodeKind kindOf(Node node) {
    if (node.is(pickle::Kind::List)) return NodeKind::List;
    if (TorchArchive::isTensor(node)) return NodeKind::Tensor;
    return isDictionary(node) ? NodeKind::Dict : NodeKind::Other;
  }
  static uintptr_t identityOf(Node node) { return node.identity(); }
  template <class Visit>
  static void forEachChild(Node node, const Visit& visit) {
    constexpr size_t kLongestKey = 1000;
    if (node.is(pickle::Kind::List))
      for (const Node& child : node.items()) visit(&child - node.items().data(), child);
    const std::vector<Node> items = dictionaryItems(node);
    for (size_t i = 0; i < items.size(); i += 2)
      visit(items[i].is(pickle::Kind::String) ? std::string(items[i].text()) : describe(items[i], kLongestKey),
            items[i + 1]);
  }
};

class Opener {
public:
  Opener(Contents& contents, bool toleratesDamage)
      : contents_(contents), metadata_(contents.metadata), toleratesDamage_(toleratesDamage) {}

  void open(const Location& location) {
    contents_.folder = location.folder;
    contents_.warnings = location.warnings;
    for (const std::string& name : location.missing)
      attempt(name, [] { throw InputError("it is missing, though the names of the other shards count it"); });
    if (location.names.size() > 1) {
      for (const std::string& name : location.names) addFile(name, parseRankMetadataName(name).has_value());
    } else {
      openSingle(location.names[0]);
    }
    if (!ranksChunks_.empty())
      contents_.warnings.push_back(fmt::format("{} ranks saved on their own, and nothing says that they did so "
                                               "together; of what several saved, the lowest rank's is read",
                                               location.names.size()));
  }

private:
  void attempt(const std::string& name, const std::function<void()>& work) {
    try {
      aboutFile(contents_.folder + name, work);
    } catch (const InputError& error) {
      if (!toleratesDamage_) throw;
      contents_.damage.emplace_back(error.what());
    }
  }

  void openSingle(const std::string& name) {
    const std::string path = contents_.folder + name;
    const Source source = aboutFile(path, [&] { return contents_.pool.open(path); });
    const FileKind kind = aboutFile(path, [&] { return kindOfFile(*source); });
    attempt(name, [&] {
      if (kind == FileKind::Metadata) metadata_ = parseMetadata(MappedFile(path).bytes());
      if (kind == FileKind::Torch) contents_.nest = addTorch(source, name);
      if (kind == FileKind::Safetensors) addSafetensors(source, name);
      if (kind == FileKind::Index) addShards(readIndex(*source));
    });
    if (!slices_.empty() && name.starts_with("shard-"))
      contents_.warnings.push_back(path + " holds one rank's slices, so its tensors may be larger than they seem");
  }

  void addFile(const std::string& name, bool isMetadata) {
    attempt(name, [&] {
      const Source source = contents_.pool.open(contents_.folder + name);
      const FileKind kind = kindOfFile(*source);
      if (kind == FileKind::Index || isMetadata != (kind == FileKind::Metadata))
        throw InputError("it is no shard of this checkpoint");
      if (kind == FileKind::Metadata) addRank(parseMetadata(MappedFile(contents_.folder + name).bytes()));
      if (kind == FileKind::Torch) addTorch(source, name);
      if (kind == FileKind::Safetensors) addSafetensors(source, name);
    });
  }

  void addShards(const WeightMap& weights) {
    std::map<std::string, std::vector<std::string>> byFile;
    for (const auto& [key, name] : weights) {
      checkInside(name);
      fileOfKey_[key] = name;
      byFile[name].push_back(key);
    }
    for (const auto& shard : byFile) {
      const size_t damaged = contents_.damage.size();
      seen_.clear();
      addFile(shard.first, false);
      if (contents_.damage.size() > damaged) continue;
      attempt(shard.first, [&] {
        for (const std::string& key : shard.second)
          if (!seen_.contains(key)) throw InputError(fmt::format("it lacks {}, which the index puts there", key));
      });
    }
  }

  /// Where two shards hold one name, the index says which counts.
  bool belongsTo(const std::string& key, const std::string& file) {
    seen_.insert(key);
    const auto found = fileOfKey_.find(key);
    return found == fileOfKey_.end() || found->second == file;
  }

  uint32_t addName(const std::string& name, Format format) {
    contents_.format = format;
    metadata_.files.push_back(name);
    return static_cast<uint32_t>(metadata_.files.size() - 1);
  }

  void add(Entry entry, Held held) {
    if (const Entry* other = metadata_.find(entry.key))
      throw InputError(fmt::format("it holds {}, and so does {}, so name one file or an index", entry.key,
                                   metadata_.files[other->chunks[0].place.file]));
    metadata_.add(std::move(entry));
    contents_.held.push_back(std::move(held));
  }

  Nest addTorch(const Source& source, const std::string& name) {
    const TorchArchive& archive = contents_.archives.emplace_back(source);
    const Place place{addName(name, Format::Torch)};
    Flattener<PickleTree> flattener(archive.root());
    for (auto& item : flattener.items) {
      if (!belongsTo(textOf(item.path[0]), name)) continue;
      Held held{{}, &archive, item.node, about(item.key, [&] { return archive.tensor(item.node); })};
      Entry entry{std::move(item.key), std::move(item.path), std::nullopt, {{{}, place}}};
      if (const std::optional<SavedTensor>& saved = held.saved) {
        held.chunks = {saved->stored};
        entry.tensor = {saved->stored.dtype, saved->stored.sizes, saved->layout, MemoryFormat::Contiguous,
                        saved->requiresGrad};
        entry.chunks[0].box = Box::whole(saved->stored.sizes);
      }
      add(std::move(entry), std::move(held));
    }
    return std::move(flattener.nest);
  }

  void addSafetensors(const Source& source, const std::string& name) {
    SafetensorsFile file = readSafetensors(source);
    const Place place{addName(name, Format::Safetensors)};
    contents_.notes.merge(file.notes);
    for (const SafetensorsFile::Tensor& tensor : file.tensors) {
      if (!belongsTo(tensor.name, name)) continue;
      const StoredTensor& stored = tensor.stored;
      if (tensor.offsets)
        about(tensor.name, [&] { addSlice(tensor.name, {{*tensor.offsets, stored.sizes}, place}, stored); });
      else
        add({tensor.name, {}, TensorInfo{stored.dtype, stored.sizes}, {{Box::whole(stored.sizes), place}}}, {{stored}});
    }
  }

  /// Nothing states the sizes of the whole, so they are the furthest ends of the slices.
  void addSlice(const std::string& key, const Chunk& chunk, const StoredTensor& stored) {
    const size_t rank = stored.sizes.size();
    if (!slices_.contains(key)) add({key, {}, TensorInfo{stored.dtype, Ints(rank, 0)}}, {});
    Entry& entry = *metadata_.find(key);
    TensorInfo info = entry.tensor.value_or(TensorInfo());
    auto& taken = slices_[key];
    if (info.dtype != stored.dtype || info.sizes.size() != rank || !liesIn(chunk.box, Ints(rank, INT64_MAX)))
      throw InputError(
          fmt::format("its slice {}{} at {} does not fit the others", stored.dtype, stored.sizes, chunk.box.offsets));
    if (chunk.box.volume() > 0 && !taken.insert(chunk.box.offsets).second) return;
    for (size_t dim = 0; dim < rank; ++dim)
      if (stored.sizes[dim] > 0)
        info.sizes[dim] = std::max(info.sizes[dim], chunk.box.offsets[dim] + stored.sizes[dim]);
    contiguousBytes(info.sizes, info.dtype);
    entry.tensor = info;
    entry.chunks.push_back(chunk);
    contents_.held[metadata_.indexOf(entry)].chunks.push_back(stored);
  }

  void addRank(const Metadata& own) {
    const auto firstFile = static_cast<uint32_t>(metadata_.files.size());
    metadata_.files.insert(metadata_.files.end(), own.files.begin(), own.files.end());
    for (const Entry& offered : own.entries()) {
      Entry* entry = metadata_.find(offered.key);
      if (!entry) entry = &metadata_.add({offered.key, offered.path, offered.tensor});
      if (kindText(entry->tensor) != kindText(offered.tensor))
        throw InputError(fmt::format("it has {} as {}, but a lower rank has {}; name one rank's metadata", offered.key,
                                     kindText(offered.tensor), kindText(entry->tensor)));
      for (Chunk chunk : offered.chunks) {
        if (chunk.place.file != Place::kNoFile) chunk.place.file += firstFile;
        const bool isRepeated = chunk.box.volume() > 0 && !ranksChunks_[offered.key].insert(chunk.box.offsets).second;
        if (!isRepeated) entry->chunks.push_back(chunk);
      }
    }
  }

  Contents& contents_;
  Metadata& metadata_;
  bool toleratesDamage_;
  llvm::StringMap<std::string> fileOfKey_;
  /// The names in the shard that was read last.
  llvm::StringSet<> seen_;
  std::map<std::string, std::set<Ints, IntsOrder>> slices_;
  std::map<std::string, std::set<Ints, IntsOrder>> ranksChunks_;
};

}  // namespace

std::shared_ptr<const Contents> openContents(const std::string& path, const OpenOptions& options,
                                             bool toleratesDamage) {
  const auto contents = std::make_shared<Contents>();
  contents->options = options;
  Opener(*contents, toleratesDamage).open(aboutFile(path, [&] { return locate(path, options.rank); }));
  contents->planner = std::make_unique<LoadPlanner>(contents->metadata);
  return contents;
}

}  // namespace metatrace::checkpoint
