// A save never changes a file that the old metadata names. It writes files of fresh names, makes them durable, renames
// its metadata into place, and only then removes files: those that were there when it began.
//
// Those may belong to a save that is still running. Each save therefore makes its temporary metadata file first, and a
// commit removes the ones that it found before it does anything else. That save's rename then fails.
//
// Where ranks save on their own, the rename stages a rank's metadata, and publishing it is one more step.

#include "dcp_metadata.h"
#include "file_names.h"
#include "metatrace/checkpoint/writer.h"
#include "metatrace/formats/output_file.h"
#include "metatrace/tensor/format.h"
#include "plan/boxes.h"
#include "rank_saves.h"
#include "subject.h"
#include "write/old_permissions.h"
#include "write/publish.h"

#include <llvm/ADT/STLExtras.h>
#include <llvm/ADT/ScopeExit.h>
#include <unistd.h>

#include <map>
#include <set>

namespace metatrace::checkpoint {

struct PendingSave::State {
  /// The one whose files these are, where each rank saves on its own.
  std::optional<int64_t> rank;
  std::string target;
  std::set<std::string> earlierFiles = {};
  std::vector<std::string> earlierSaves = {};
  std::unique_ptr<OutputFile> temporary = nullptr;
  std::optional<SaveStamp> stamp = std::nullopt;
};

namespace {

/// Whether a save for all ranks, or for that one, takes the place of this metadata file.
bool isReplacedBy(std::optional<int64_t> rank, int64_t ranks, std::string_view name) {
  const std::optional<int64_t> owner = rankOfMetadata(name);
  return rank ? owner == rank || (ranks > 0 && owner >= ranks) : name == kMetadataName || owner;
}

bool checkMayReplace(const std::vector<std::string>& names, std::optional<int64_t> rank, const WriteOptions& options) {
  if (rank && llvm::is_contained(names, kMetadataName))
    throw InputError("it holds a checkpoint of all ranks, which ranks that save on their own cannot replace safely");
  const bool replaces = llvm::any_of(names, [&](const std::string& name) {
    return isReplacedBy(rank, options.ranks, name) && !StagedName::isBegun(name);
  });
  if (replaces && !options.overwrites) throw InputError("it holds a checkpoint already, and overwriting is off");
  return replaces;
}

void checkGone(const std::string& path) {
  if (::unlink(path.c_str()) != 0 && errno != ENOENT) throw InputError(path + " of an earlier save cannot be removed");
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

}  // namespace

PendingSave::PendingSave() = default;
PendingSave::PendingSave(PendingSave&&) noexcept = default;
PendingSave::~PendingSave() = default;

PendingSave FileSystemWriter::prepare(int64_t rank) const {
  if (options_.ranks > 0 && rank >= options_.ranks)
    throw InputError(fmt::format("there is no rank {} among {}", rank, options_.ranks));
  PendingSave save;
  const std::optional<int64_t> own = options_.isCoordinated ? std::nullopt : std::optional(rank);
  save.state_.reset(new PendingSave::State{own, folder_ + (own ? rankMetadataName(rank) : kMetadataName)});
  PendingSave::State& state = *save.state_;
  aboutFile(folder_, [&] {
    makeFolder(folder_, options_.syncs);
    for (const std::string& name : namesIn(folder_))
      if (const std::optional<int64_t> writer = rankOfDataFile(name); writer && (!own || writer == own))
        state.earlierFiles.insert(name);
    // Listed after the files, so that no save that owns one of those is missed.
    const std::vector<std::string> names = namesIn(folder_);
    for (const std::string& name : names)
      if (isReplacedBy(own, options_.ranks, targetOfTemporary(name))) state.earlierSaves.push_back(folder_ + name);
    save.replaces = checkMayReplace(names, own, options_);
    if (own) {
      const int64_t number = options_.saveId.empty() ? RankSaves(folder_, names).nextNumber(rank) : options_.saveNumber;
      state.stamp = {options_.saveId, number, options_.ranks};
      for (const std::string& name : names)
        if (StagedName::isBegun(name) && rankOfMetadata(name) == rank) state.earlierFiles.insert(name);
      if (state.stamp->isCountedByRun()) markBegun(folder_, rank, *state.stamp);
    }
    std::optional<Permissions> permissions = Permissions::of(state.target);
    if (!permissions) permissions = permissionsOfData(folder_, names, rank, options_);
    while (!state.temporary)
      state.temporary = OutputFile::create(state.target + randomTag() + ".tmp", options_.syncs, permissions);
  });
  return save;
}

void FileSystemWriter::commit(PendingSave save, Metadata metadata, std::span<const WriteResult> results) const {
  if (!save.state_) throw InputError("a save can be committed only once");
  PendingSave::State& state = *save.state_;
  auto removal = llvm::make_scope_exit([&] { discard(results); });
  placeResults(metadata, results);
  metadata.stamp = state.stamp;
  aboutFile(state.target, [&] {
    if (::access(state.temporary->path().c_str(), F_OK) != 0)
      throw InputError("it is not replaced, since a later save has finished first");
    state.temporary->write(pickleMetadata(metadata));
    for (const std::string& path : state.earlierSaves) checkGone(path);
    const std::vector<std::string> names = namesIn(folder_);
    checkMayReplace(names, state.rank, options_);
    const std::optional<StagedName> staged =
        state.rank && state.stamp ? std::optional(stagedName(*state.rank, *state.stamp)) : std::nullopt;
    state.temporary->finishAs(staged ? folder_ + staged->metadata() : state.target);
    removal.release();
    if (options_.syncs) syncFolder(folder_);

    std::set<std::string>& replaced = state.earlierFiles;
    for (const std::string& name : metadata.files) replaced.erase(name);
    for (const std::string& name : names)
      if (const std::optional<StagedName> other = StagedName::parse(name);
          staged ? other && other->rank == staged->rank && other->save != staged->save && !StagedName::isBegun(name)
                 : rankOfMetadata(name).has_value())
        replaced.insert(name);
    if (staged) return StagedPart{folder_, staged->rank, *state.stamp, options_.syncs}.publishIfComplete(replaced);
    // What cannot be removed is left for the next save.
    for (const std::string& name : replaced) ::unlink((folder_ + name).c_str());
  });
}

void FileSystemWriter::publish(int64_t rank, bool haveAllFinished) const {
  if (options_.saveId.empty()) throw InputError("only a save with a name can be published");
  aboutFile(folder_, [&] {
    StagedPart{folder_, rank, {options_.saveId, options_.saveNumber, options_.ranks}, options_.syncs}.publish(
        haveAllFinished);
  });
}

void FileSystemWriter::discard(std::span<const WriteResult> results) const {
  for (const WriteResult& result : results)
    if (rankOfDataFile(result.file)) ::unlink((folder_ + result.file).c_str());
}

}  // namespace metatrace::checkpoint
