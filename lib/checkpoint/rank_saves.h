#pragma once

// Ranks that save on their own never hear from each other, so each stamps its metadata with the save that it is from.
//
// A rank first stages its metadata, under a name that has a digest of the stamp. The rank that finds the save complete
// publishes it, by renaming each staged file to `__{rank}.metadata`, from the lowest rank on. So the lowest rank's
// published metadata says which save is the checkpoint, and each other rank's part of it is published or staged.

#include "file_names.h"
#include "metatrace/checkpoint/metadata.h"

#include <map>
#include <set>

namespace metatrace::checkpoint {

/// The name under which a rank stages its metadata.
StagedName stagedName(int64_t rank, const SaveStamp& stamp);

/// For a save that the ranks of a run count. The mark stays until this save or a later one is published.
void markBegun(const std::string& folder, int64_t rank, const SaveStamp& stamp);

/// Empty if the file has none. Throws InputError.
std::optional<SaveStamp> stampIn(const std::string& path);

/// Throws InputError unless the stamp of a file equals that of the file `otherName`.
void checkSameSave(const std::optional<SaveStamp>& stamp, const std::optional<SaveStamp>& other,
                   const std::string& otherName);

/// The saves that one listing of a folder shows. Apart from the lowest rank's, it reads few files, since every rank
/// asks it.
class RankSaves {
public:
  RankSaves(std::string folder, const std::vector<std::string>& names);

  /// The save that is the checkpoint. Empty if there is none, or if its files do not say.
  const std::optional<SaveStamp>& current() const;
  /// By rank, the checkpoint's metadata files.
  std::map<int64_t, std::string> metadataFiles() const;
  /// The staged files of other saves, which not all ranks have finished.
  std::vector<std::string> unfinished() const;
  /// The saves that the checkpoint's own run has begun since, by their digests.
  std::vector<std::string> laterSaves() const;
  /// Ranks that count their saves differ by one, from a save that one of them missed, and then join parts of two. This
  /// is a file of a later save that could show it. Empty if there is none.
  std::string signOfMiscount() const;

  /// In ascending order.
  std::vector<int64_t> ranksThatStaged(const SaveStamp& stamp) const;
  /// Whether enough ranks have finished the save that publishing it loses nothing. With `mayBeElsewhere`, ranks that
  /// the folder lacks may have their part of the checkpoint on another disk, and are waited for too.
  bool isComplete(const SaveStamp& stamp, bool mayBeElsewhere) const;
  /// The number of this rank's next save: one more than its last, or that of its peers if it has missed a save.
  int64_t nextNumber(int64_t rank) const;
  /// Two other ranks: the lowest and the next. If every rank agrees with its two, all agree, and the reading grows only
  /// linearly with the ranks.
  std::vector<int64_t> peersOf(int64_t rank) const;

private:
  /// Empty also for a missing or damaged file, which must not stop the save that replaces it.
  std::optional<SaveStamp> stampOf(const std::string& name) const;
  bool isKnownToLackRanks() const;

  std::string folder_;
  std::set<int64_t> published_;
  /// The ranks, by the digest of the stamp.
  std::map<std::string, std::set<int64_t>> staged_;
  std::map<std::string, std::set<int64_t>> begun_;
  mutable std::optional<std::optional<SaveStamp>> current_;
};

}  // namespace metatrace::checkpoint
