// A save never changes a file that the old metadata names. It writes files of fresh names, makes them durable, renames
// its metadata into place, and only then removes the old files.

#include "data/values.h"
#include "dcp_metadata.h"
#include "file_names.h"
#include "metatrace/tensor/format.h"
#include "plan/boxes.h"
#include "subject.h"
#include "workers.h"
#include "write/data_files.h"

#include <llvm/ADT/STLExtras.h>
#include <llvm/ADT/ScopeExit.h>
#include <unistd.h>

#include <filesystem>
#include <map>

namespace metatrace::checkpoint {
namespace {

namespace fs = std::filesystem;

/// Makes the folder and those above it, each so that it would survive a power cut.
void makeFolder(const fs::path& folder, bool syncs) {
  std::error_code error;
  if (folder.empty() || fs::is_directory(folder, error)) return;
  makeFolder(folder.parent_path(), syncs);
  fs::create_directory(folder, error);
  if (error) throw InputError("the folder cannot be made: " + error.message());
  if (syncs) syncFolder(folder.parent_path());
}

void placeResults(Metadata& metadata, std::span<const WriteResult> results) {
  for (Entry& entry : metadata.entries()) {
    if (!entry.tensor) entry.chunks.resize(1);
    for (Chunk& chunk : entry.chunks) chunk.place = {};
  }
  metadata.files.clear();
  std::map<std::string_view, uint32_t> files;
  ChunkFinder finder;
  for (const WriteResult& result : results) {
    Entry* entry = metadata.find(result.id.key);
    const auto chunk = entry ? finder.find(*entry, result.id.offsets.value_or(Ints()), result.id.hint) : std::nullopt;
    if (!chunk) throw InputError(result.id.key + ": it was written, but the metadata does not list it");
    const auto [file, isNew] = files.try_emplace(result.file, files.size());
    if (isNew) checkInside(metadata.files.emplace_back(result.file));
    entry->chunks[*chunk].place = {file->second, result.isZstd, result.offset, result.length};
  }
  for (const Entry& entry : metadata.entries())
    for (const Chunk& chunk : entry.chunks) {
      if (entry.tensor && !liesIn(chunk.box, entry.tensor->sizes))
        throw InputError(fmt::format("{}: the chunk {} does not lie in its sizes {}", entry.key, toString(chunk.box),
                                     entry.tensor->sizes));
      if (chunk.place.file == Place::kNoFile && chunk.box.volume() > 0)
        throw InputError(fmt::format("{}: no rank wrote {}", entry.key, entry.tensor ? toString(chunk.box) : "it"));
    }
}

/// A rank's files are numbered upwards from save to save, so higher numbers belong to a save that is still running.
/// `onlyRank` is set where each rank commits on its own. A file that cannot be removed is left for the next save.
void removeEarlierFiles(const std::string& folder, const std::vector<std::string>& current,
                        std::optional<int64_t> onlyRank) {
  std::map<int64_t, int64_t> firstNumbers;
  for (const std::string& name : current)
    if (const auto file = DataFileName::parse(name)) {
      int64_t& first = firstNumbers.try_emplace(file->rank, file->number).first->second;
      first = std::min(first, file->number);
    }
  const std::vector<std::string> names = namesIn(folder);
  for (const std::string& name : names)
    if (!onlyRank && parseRankMetadataName(name)) ::unlink((folder + name).c_str());
  for (const std::string& name : names) {
    const auto file = DataFileName::parse(name);
    if (!file || file->rank != onlyRank.value_or(file->rank)) continue;
    if (const auto first = firstNumbers.find(file->rank); first == firstNumbers.end() || file->number < first->second)
      ::unlink((folder + name).c_str());
  }
}

}  // namespace

FileSystemWriter::FileSystemWriter(std::string folder, const WriterOptions& options)
    : folder_(std::move(folder)), options_(options) {
  constexpr int kMostThreads = 1024;
  if (folder_.empty() || folder_.find('\0') != std::string::npos)
    throw InputError("a checkpoint needs a folder's name");
  if (options.threads < 1 || options.threads > kMostThreads) throw InputError("a writer needs from 1 to 1,024 threads");
  if (!folder_.ends_with('/')) folder_ += '/';
}

bool FileSystemWriter::prepare(int64_t rank) const {
  return aboutFile(folder_, [&] {
    makeFolder(fs::path(folder_).parent_path(), options_.syncs);
    const std::vector<std::string> names = namesIn(folder_);
    const bool hasShared = llvm::is_contained(names, kMetadataName);
    if (hasShared && !options_.isCoordinated)
      throw InputError("it holds a checkpoint of all ranks, which ranks that save on their own cannot replace safely");
    const bool replaces =
        hasShared || llvm::any_of(names, [&](const std::string& name) {
          return options_.isCoordinated ? parseRankMetadataName(name).has_value() : name == rankMetadataName(rank);
        });
    if (replaces && !options_.overwrites) throw InputError("it holds a checkpoint already, and overwriting is off");
    return replaces;
  });
}

std::vector<WriteResult> FileSystemWriter::write(int64_t rank, std::span<const WriteItem> items,
                                                 const std::function<ItemData(size_t)>& dataOf) const {
  int64_t first = 0;
  for (const std::string& name : aboutFile(folder_, [&] { return namesIn(folder_); }))
    if (const auto file = DataFileName::parse(name); file && file->rank == rank)
      first = std::max(first, file->number + 1);

  const std::vector<std::vector<size_t>> files = splitIntoFiles(items, options_);
  std::vector<std::string> finished(files.size());
  auto removal = llvm::make_scope_exit([&] {
    for (const std::string& path : finished) ::unlink(path.c_str());
  });
  std::vector<WriteResult> results(items.size());
  runTasks(files.size(), options_.threads, [&](size_t index) {
    const std::string name = DataFileName{rank, first + static_cast<int64_t>(index)}.text();
    const std::string path = folder_ + name;
    const std::unique_ptr<OutputFile> file = aboutFile(path, [&] { return OutputFile::create(path, options_.syncs); });
    if (!file) throw NamedError(path + ": another save is writing it");
    writeItems(*file, files[index], items, dataOf, options_, results);
    aboutFile(path, [&] { file->finish(); });
    finished[index] = path;
    for (const size_t position : files[index]) results[position].file = name;
  });
  if (options_.syncs) aboutFile(folder_, [&] { syncFolder(folder_); });
  removal.release();
  return results;
}

std::vector<WriteResult> FileSystemWriter::write(int64_t rank, std::span<const WriteItem> items,
                                                 const State& state) const {
  std::unordered_map<std::string, const State*> values;
  for (FlatItem& item : flatten(state)) values[std::move(item.key)] = item.value;
  return write(rank, items, [&](size_t position) -> ItemData {
    const WriteItem& item = items[position];
    if (const auto found = values.find(item.id.key); found != values.end()) {
      const Tensor* tensor = std::get_if<Tensor>(found->second);
      if (!tensor && !item.tensor) return packed(*found->second);
      for (const Shard& shard : tensor ? tensor->shards : std::span<const Shard>())
        if (shard.isLocal && shard.box == Box{item.id.offsets.value_or(Ints()), item.chunkSizes}) return shard.data;
    }
    throw ShapeError(item.id.key + ": the plan has an item that this rank's state lacks");
  });
}

void FileSystemWriter::commit(Metadata metadata, std::span<const WriteResult> results, int64_t rank) const {
  const std::string target = folder_ + (options_.isCoordinated ? kMetadataName : rankMetadataName(rank));
  const std::string temporary = target + ".tmp";
  auto removal = llvm::make_scope_exit([&] { discard(results); });
  placeResults(metadata, results);
  aboutFile(target, [&] {
    // Only this rank's files are sure to be visible here.
    for (const std::string& name : metadata.files)
      if (const auto file = DataFileName::parse(name);
          file && file->rank == rank && ::access((folder_ + name).c_str(), F_OK) != 0)
        throw InputError(
            fmt::format("it is not replaced, since {} is gone; a later save may have finished first", name));
    ::unlink(temporary.c_str());
    const std::unique_ptr<OutputFile> file = OutputFile::create(temporary, options_.syncs);
    if (!file) throw InputError("another save is replacing it");
    file->write(pickleMetadata(metadata));
    file->finishAs(target);
    removal.release();
    if (options_.syncs) syncFolder(folder_);
    removeEarlierFiles(folder_, metadata.files, options_.isCoordinated ? std::nullopt : std::optional(rank));
  });
}

void FileSystemWriter::discard(std::span<const WriteResult> results) const {
  for (const WriteResult& result : results)
    if (DataFileName::parse(result.file)) ::unlink((folder_ + result.file).c_str());
}

}  // namespace metatrace::checkpoint
