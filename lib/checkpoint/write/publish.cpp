// Several ranks may find the save complete at once. The one whose first rename succeeds publishes for all, and each
// other sees to its own file alone.

#include "write/publish.h"

#include "metatrace/formats/output_file.h"
#include "metatrace/symbolic/errors.h"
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
  ::unlink((folder + staged.replacedFiles()).c_str());
}

void publishIfComplete(const std::string& folder, int64_t rank, const SaveStamp& stamp,
                       const std::set<std::string>& replaced, bool syncs) {
  const StagedName own = stagedName(rank, stamp);
  if (!replaced.empty()) std::ofstream(folder + own.replacedFiles()) << llvm::join(replaced, "\n");

  std::vector<int64_t> ranks;
  if (const RankSaves saves(folder, namesIn(folder)); saves.current() != stamp) {
    if (!saves.isComplete(stamp)) return;
    const std::vector<int64_t> staged = saves.ranksThatStaged(stamp);
    if (!staged.empty() && publishPart(folder, {staged[0], own.save})) {
      if (syncs) syncFolder(folder);
      // Listed again, for a rank that staged meanwhile and did not yet find the save published.
      ranks = RankSaves(folder, namesIn(folder)).ranksThatStaged(stamp);
      for (const int64_t other : ranks) publishPart(folder, {other, own.save});
      ranks.push_back(staged[0]);
    }
  }
  publishPart(folder, own);
  if (syncs) syncFolder(folder);

  removeReplaced(folder, own, replaced);
  for (const int64_t other : ranks) removeReplaced(folder, {other, own.save}, readReplaced(folder, {other, own.save}));
}

}  // namespace metatrace::checkpoint
