// Several ranks may find the save complete at once. The one whose first rename succeeds publishes for all, and each
// other sees to its own file alone.

#include "write/publish.h"

#include "metatrace/formats/output_file.h"
#include "metatrace/support/errors.h"
#include "rank_saves.h"

#include <llvm/ADT/StringExtras.h>
#include <unistd.h>

#include <cstring>
#include <fstream>

namespace metatrace::checkpoint {

/// False if another rank has done it.
static bool publishPart(const std::string& folder, const StagedName& staged) {
  if (::rename((folder + staged.metadata()).c_str(), (folder + rankMetadataName(staged.rank)).c_str()) == 0)
    return true;
  if (errno == ENOENT) return false;
  throw InputError(staged.metadata() + " cannot be renamed: " + std::strerror(errno));
}

/// A list that is lost or cut short only leaves files for the next save to remove.
static std::set<std::string> readReplaced(const std::string& folder, const StagedName& staged) {
  std::set<std::string> names;
  std::ifstream list(folder + staged.replacedFiles());
  for (std::string name; list >> name;)
    if (const auto other = StagedName::parse(name); (other ? other->rank : rankOfDataFile(name)) == staged.rank)
      names.insert(name);
  return names;
}

static void removeReplaced(const std::string& folder, const StagedName& staged, const std::set<std::string>& names) {
  for (const std::string& name : names) ::unlink((folder + name).c_str());
  for (const std::string& name : {staged.replacedFiles(), staged.begun()}) ::unlink((folder + name).c_str());
}

/// The old checkpoint may have had more ranks.
static void removeFurtherRanks(const std::string& folder, const std::vector<std::string>& names, int64_t ranks) {
  for (const std::string& name : names)
    if (ranks > 0 && std::max(rankOfMetadata(name), rankOfDataFile(name)) >= ranks) ::unlink((folder + name).c_str());
}

static void publishSave(const StagedPart& part, const RankSaves& saves, const std::set<std::string>& replaced) {
  const std::string& folder = part.folder;
  const StagedName own = stagedName(part.rank, part.stamp);
  std::vector<std::string> names;
  std::vector<int64_t> ranks;
  if (const std::vector<int64_t> staged = saves.ranksThatStaged(part.stamp);
      saves.current() != part.stamp && !staged.empty() && publishPart(folder, {staged[0], own.save})) {
    if (part.syncs) syncFolder(folder);
    // Listed again, for a rank that staged meanwhile and did not yet find the save published.
    names = namesIn(folder);
    ranks = RankSaves(folder, names).ranksThatStaged(part.stamp);
    for (const int64_t other : ranks) publishPart(folder, {other, own.save});
    ranks.push_back(staged[0]);
  }
  publishPart(folder, own);
  if (part.syncs) syncFolder(folder);

  removeReplaced(folder, own, replaced);
  for (const int64_t other : ranks) removeReplaced(folder, {other, own.save}, readReplaced(folder, {other, own.save}));
  removeFurtherRanks(folder, names, part.stamp.ranks);
}

void StagedPart::publishIfComplete(const std::set<std::string>& replaced) const {
  if (!replaced.empty()) std::ofstream(folder + stagedName(rank, stamp).replacedFiles()) << llvm::join(replaced, "\n");
  if (const RankSaves saves(folder, namesIn(folder));
      saves.current() == stamp || saves.isComplete(stamp, /*mayBeElsewhere=*/!stamp.id.empty()))
    publishSave(*this, saves, replaced);
}

void StagedPart::publish(bool haveAllFinished) const {
  const StagedName own = stagedName(rank, stamp);
  if (::access((folder + own.metadata()).c_str(), F_OK) != 0) return;
  if (const RankSaves saves(folder, namesIn(folder));
      haveAllFinished || saves.current() == stamp || saves.isComplete(stamp, /*mayBeElsewhere=*/false))
    publishSave(*this, saves, readReplaced(folder, own));
}

}  // namespace metatrace::checkpoint
