// Joining what ranks wrote, and telling whether all of them are there.

#include "file_names.h"
#include "read/opener.h"

namespace metatrace::checkpoint {

Entry& Opener::entryLike(const Entry& offered) {
  Entry* entry = metadata_.find(offered.key);
  if (!entry) return metadata_.add({offered.key, offered.path, offered.tensor});
  if (kindText(entry->tensor) != kindText(offered.tensor))
    throw InputError(fmt::format("it has {} as {}, but a lower rank has {}; name one rank's file", offered.key,
                                 kindText(offered.tensor), kindText(entry->tensor)));
  return *entry;
}

bool Opener::addChunk(Entry& entry, const Chunk& chunk, const Replica& replica) {
  if (chunk.box.volume() > 0 && chunk.place.file != Place::kNoFile) {
    std::vector<Replica>& copies = copies_[metadata_.indexOf(entry)][chunk.box.offsets];
    copies.push_back(replica);
    if (copies.size() > 1) return false;
  }
  entry.chunks.push_back(chunk);
  return true;
}

void Opener::countRanks(const std::set<int64_t>& present, std::optional<int64_t> recorded) {
  RankFacts& facts = contents_.ranks;
  for (auto& [entry, chunks] : copies_)
    for (auto& [offsets, copies] : chunks)
      if (copies.size() > 1) facts.replicas[entry].push_back(std::move(copies));

  const std::optional<int64_t> told = contents_.options.sourceRanks;
  const std::string place = contents_.folder.empty() ? "." : contents_.folder;
  if (told && recorded && told != recorded)
    throw InputError(fmt::format("{}: its files say that {} ranks saved, not {}", place, *recorded, *told));
  const int64_t count = std::ssize(present);
  facts.isSaveRecorded = metadata_.stamp.has_value() || count == 1;
  if (told && count > *told)
    throw InputError(fmt::format("{}: it has the files of {} ranks, not {}", place, count, *told));
  int64_t firstAbsent = 0;
  while (present.contains(firstAbsent)) ++firstAbsent;
  // A rank with nothing to save may write no file, so the caller's count also vouches for a gap.
  const std::optional<int64_t> expected = told ? told : recorded;
  if (expected && count < *expected)
    facts.missing.push_back(fmt::format("{}: it has the files of {} of {} ranks; rank {} is missing", place, count,
                                        *expected, firstAbsent));
  else if (!expected && firstAbsent < count)
    facts.missing.push_back(fmt::format("{}: it has no file from rank {}, but has a later rank's", place, firstAbsent));
  if (expected) return;
  facts.whyCountUnknown = fmt::format(
      "the files do not say how many ranks saved, so more than these {} may have; --source-ranks says how many did",
      count);
  // Where damage is tolerated, the caller reports on the ranks itself.
  if (!toleratesDamage_) contents_.warnings.push_back(fmt::format("{}: {}", place, facts.whyCountUnknown));
}

void Opener::countNamedRanks() {
  std::set<int64_t> present;
  for (const std::string& name : contents_.openedFiles) {
    const std::optional<int64_t> rank = rankInName(name);
    if (!rank) return;
    present.insert(*rank);
  }
  // A lone `adapter_rank16.safetensors` names the rank of a LoRA.
  if (present.size() == 1 && !present.contains(0) && !rankCountInName(contents_.openedFiles[0])) return;
  countRanks(present, rankCountInName(contents_.openedFiles[0]));
}

}  // namespace metatrace::checkpoint
