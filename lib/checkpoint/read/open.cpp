// Single files, and the shards of a model.

#include "dcp_metadata.h"
#include "file_names.h"
#include "metatrace/formats/foreign_file.h"
#include "metatrace/formats/mapped_file.h"
#include "metatrace/formats/zip.h"
#include "metatrace/tensor/format.h"
#include "read/opener.h"
#include "subject.h"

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

TensorInfo infoOf(const StoredTensor& stored) {
  return {.dtype = stored.dtype, .sizes = stored.sizes, .unknownDType = stored.unknownDType};
}

}  // namespace

Entry entryFor(std::string key, Path path, const std::optional<SavedTensor>& saved) {
  if (!saved) return {std::move(key), std::move(path)};
  TensorInfo info = infoOf(saved->stored);
  info.layout = saved->layout;
  info.requiresGrad = saved->requiresGrad;
  return {std::move(key), std::move(path), std::move(info)};
}

void Opener::open(const Location& location) {
  const Names& names = location.names;
  contents_.folder = location.folder;
  contents_.openedFiles = names;
  contents_.warnings = location.warnings;
  if (const Names ranks = chooseRankArchives(location); !ranks.empty())
    return addRankArchives(contents_.openedFiles = ranks);
  if (!location.isOneCheckpoint)
    aboutFile(location.folder.empty() ? "." : location.folder, [&] { failOnSeveral(names); });
  for (const std::string& name : location.missing)
    attempt(name, [] { throw InputError("it is missing, though the names of the other shards count it"); });
  if (!contents_.options.isOneSave) checkInStep(location);
  if (location.isEveryRanksMetadata) return addRankMetadata(names);
  if (names.size() == 1)
    openSingle(names[0]);
  else
    for (const std::string& name : names) addShard(name);
  if (contents_.options.checksPeers) checkPeers(location);
  if (!fileOfKey_.empty()) return;
  if (!filesOfSlices_.empty())
    countSlices();
  else if (location.wasSearched)
    countNamedRanks();
}

void Opener::attempt(const std::string& name, const std::function<void()>& work) {
  try {
    aboutFile(contents_.folder + name, work);
  } catch (const InputError& error) {
    if (!toleratesDamage_) throw;
    contents_.damage.emplace_back(error.what());
  }
}

void Opener::openSingle(const std::string& name) {
  const std::string path = contents_.folder + name;
  const Source source = aboutFile(path, [&] { return contents_.pool.open(path); });
  const FileKind kind = aboutFile(path, [&] { return kindOfFile(*source); });
  attempt(name, [&] {
    if (kind == FileKind::Metadata) metadata_ = parseMetadata(MappedFile(path).bytes());
    if (!metadata_.nesting.empty())
      contents_.nesting = nestingOf(pickle::read(metadata_.nesting, contents_.arena).root, metadata_);
    if (kind == FileKind::Torch) {
      Nest nest = addTorch(source, name);
      contents_.nesting = {contents_.archives[0].root(), std::move(nest)};
    }
    if (kind == FileKind::Safetensors) addSafetensors(source, name);
    if (kind == FileKind::Index) addShards(readIndex(*source));
  });
}

void Opener::addShard(const std::string& name) {
  attempt(name, [&] {
    const Source source = contents_.pool.open(contents_.folder + name);
    const FileKind kind = kindOfFile(*source);
    if (kind == FileKind::Index || kind == FileKind::Metadata) throw InputError("it is no shard of this checkpoint");
    if (kind == FileKind::Torch) addTorch(source, name);
    if (kind == FileKind::Safetensors) addSafetensors(source, name);
  });
}

void Opener::addShards(const WeightMap& weights) {
  std::map<std::string, std::vector<std::string>> byFile;
  for (const auto& [key, name] : weights) {
    checkInside(name);
    fileOfKey_[key] = name;
    byFile[name].push_back(key);
  }
  for (const auto& shard : byFile) {
    const size_t damaged = contents_.damage.size();
    seen_.clear();
    addShard(shard.first);
    if (contents_.damage.size() > damaged) continue;
    attempt(shard.first, [&] {
      for (const std::string& key : shard.second)
        if (!seen_.contains(key)) throw InputError(fmt::format("it lacks {}, which the index puts there", key));
    });
  }
}

/// Where two shards hold one name, the index says which counts.
bool Opener::belongsTo(const std::string& key, const std::string& file) {
  seen_.insert(key);
  const auto found = fileOfKey_.find(key);
  return found == fileOfKey_.end() || found->second == file;
}

uint32_t Opener::addName(const std::string& name, Format format) {
  contents_.format = format;
  metadata_.files.push_back(name);
  return static_cast<uint32_t>(metadata_.files.size() - 1);
}

void Opener::add(Entry entry, Held held) {
  if (const Entry* other = metadata_.find(entry.key))
    throw InputError(fmt::format("it holds {}, and so does {}, so name one file or an index", entry.key,
                                 metadata_.files[other->chunks[0].place.file]));
  metadata_.add(std::move(entry));
  contents_.held.push_back(std::move(held));
}

Nest Opener::addTorch(const Source& source, const std::string& name) {
  const TorchArchive& archive = contents_.archives.emplace_back(source);
  const Place place{addName(name, Format::Torch)};
  metadata_.notes.insert(archive.notes().begin(), archive.notes().end());
  Flattener<PickleTree> flattener(archive.root());
  for (auto& item : flattener.items) {
    if (!belongsTo(textOf(item.path[0]), name)) continue;
    Held held{{}, &archive, item.node, about(item.key, [&] { return archive.tensor(item.node); })};
    Entry entry = entryFor(std::move(item.key), std::move(item.path), held.saved);
    entry.chunks = {{entry.tensor ? Box::whole(entry.tensor->sizes) : Box(), place}};
    if (held.saved) held.chunks = {held.saved->stored};
    add(std::move(entry), std::move(held));
  }
  return std::move(flattener.nest);
}

void Opener::addSafetensors(const Source& source, const std::string& name) {
  SafetensorsFile file = readSafetensors(source);
  const Place place{addName(name, Format::Safetensors)};
  metadata_.notes.merge(file.notes);
  for (const SafetensorsFile::Tensor& tensor : file.tensors) {
    if (!belongsTo(tensor.name, name)) continue;
    const StoredTensor& stored = tensor.stored;
    if (tensor.offsets)
      about(tensor.name, [&] { addSlice(tensor, *tensor.offsets, place); });
    else
      add({tensor.name, {}, infoOf(stored), {{Box::whole(stored.sizes), place}}}, {{stored}});
  }
}

std::shared_ptr<const Contents> openContents(const std::string& path, const OpenOptions& options,
                                             bool toleratesDamage) {
  const auto contents = std::make_shared<Contents>();
  contents->options = options;
  if (options.sourceRanks.value_or(1) < 1) throw InputError("a checkpoint is saved by at least one rank");
  Opener(*contents, toleratesDamage).open(aboutFile(path, [&] { return locate(path, options.rank); }));
  contents->planner = std::make_unique<LoadPlanner>(contents->metadata);
  return contents;
}

}  // namespace metatrace::checkpoint
