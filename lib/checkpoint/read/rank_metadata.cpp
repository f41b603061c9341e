// A distributed checkpoint whose ranks saved on their own, each with its `__{rank}.metadata`.

#include "dcp_metadata.h"
#include "file_names.h"
#include "metatrace/formats/mapped_file.h"
#include "rank_saves.h"
#include "read/opener.h"

namespace metatrace::checkpoint {

/// Whether the file is left over from an earlier save by more ranks.
static bool isBeyond(const std::optional<SaveStamp>& stamp, const std::string& name) {
  return stamp && stamp->ranks > 0 && rankOfMetadata(name) >= stamp->ranks;
}

void Opener::addRankMetadata(const Names& names) {
  std::set<int64_t> present;
  std::string first;
  std::optional<SaveStamp> stamp;
  for (const std::string& name : names) {
    if (isBeyond(stamp, name)) {
      contents_.warnings.push_back(contents_.folder + name +
                                   " and those of later ranks are from another save, and are not read");
      break;
    }
    const int64_t rank = rankOfMetadata(name).value_or(0);
    present.insert(rank);
    attempt(name, [&] {
      const Metadata own = parseMetadata(MappedFile(contents_.folder + name).bytes());
      if (first.empty()) std::tie(first, stamp) = std::tie(name, own.stamp);
      checkSameSave(own.stamp, stamp, first);
      if (!own.plannerFields.empty()) metadata_.plannerFields = own.plannerFields;
      const auto firstFile = static_cast<uint32_t>(metadata_.files.size());
      metadata_.files.insert(metadata_.files.end(), own.files.begin(), own.files.end());
      for (const Entry& offered : own.entries()) {
        Entry& entry = entryLike(offered);
        for (Chunk chunk : offered.chunks) {
          if (chunk.place.file != Place::kNoFile) chunk.place.file += firstFile;
          addChunk(entry, chunk, {rank, chunk.place});
        }
      }
    });
  }
  metadata_.stamp = stamp;
  contents_.ranks.isSaveNamed = stamp && !stamp->id.empty();
  countRanks(present, stamp && stamp->ranks > 0 ? std::optional(stamp->ranks) : std::nullopt);
}

void Opener::checkInStep(const Location& location) {
  const std::string& sign = location.signOfMiscount;
  contents_.ranks.laterSaves = location.laterSaves;
  if (StagedName::isBegun(sign)) {
    contents_.ranks.whyOutOfStep = fmt::format(
        "only some ranks have begun a later save ({}{}), so they are out of step if one has skipped a save; if the job "
        "has just stopped or is saving now, pass --one-save, or one_save=True in Python",
        location.folder, sign);
    // It is no damage, so `verify` answers unknown.
    if (!toleratesDamage_) throw InputError(contents_.ranks.whyOutOfStep);
  } else if (const std::optional<StagedName> staged = StagedName::parse(sign)) {
    attempt(sign, [&] {
      throw InputError(fmt::format(
          "it is from another save, which not all ranks have finished, so ranks that only count their "
          "saves may be out of step; if none has skipped a save, remove *.{}.* to read the last finished one",
          staged->save));
    });
  }
}

void Opener::checkPeers(const Location& location) {
  for (const std::string& name : location.peers)
    if (!isBeyond(metadata_.stamp, name))
      attempt(name, [&] { checkSameSave(stampIn(contents_.folder + name), metadata_.stamp, location.names[0]); });
}

}  // namespace metatrace::checkpoint
