#pragma once

#include "file_names.h"
#include "metatrace/checkpoint/reader.h"

namespace metatrace::checkpoint {

/// The files from which a checkpoint is opened.
struct Location {
  /// Empty or with its slash.
  std::string folder;
  /// One file of any kind, a file from each rank, or shards that have no index.
  std::vector<std::string> names;
  std::vector<std::string> warnings = {};
  /// Shards that the names of the others imply.
  std::vector<std::string> missing = {};
  /// Sets of `torch.save` files whose names differ only in numbers, by their pattern. One that holds DTensors is a
  /// checkpoint, and is taken in place of `names`.
  std::map<std::string, std::vector<std::string>> families = {};
  /// Otherwise `names` are several checkpoints.
  bool isOneCheckpoint = true;
  /// The caller named a folder or a pattern, not one file.
  bool wasSearched = true;
  bool isEveryRanksMetadata = false;
  /// Where one rank's metadata was asked for: that of other ranks, which must be from the same save.
  std::vector<std::string> peers = {};
  /// As `RankSaves` gives them.
  std::vector<std::string> laterSaves = {};
  std::string signOfMiscount = {};
};

/// The file by which a folder of these files would be opened, if that is one of the usual names. Otherwise empty.
std::string usualChoice(const std::vector<std::string>& names);

/// The files by which a folder of these files would be opened. Empty if it would be refused.
std::vector<std::string> choiceAmong(const std::vector<std::string>& names, const std::string& folder = "");

/// `model_rank_*_step_100.pt` for `model_rank_3_step_100.pt`. A count of steps tells checkpoints apart, not ranks.
std::string familyOf(std::string_view file);

/// Throws InputError, with the names of the first two.
[[noreturn]] void failOnSeveral(const std::vector<std::string>& names);

/// Throws InputError if a folder holds no checkpoint, or several of which none is the usual one.
Location locate(const std::string& path, std::optional<int64_t> rank);

}  // namespace metatrace::checkpoint
