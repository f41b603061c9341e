#pragma once

#include "metatrace/checkpoint/metadata.h"

#include <set>

namespace metatrace::checkpoint {

/// A rank's part of a save, once its metadata is staged.
struct StagedPart {
  std::string folder;
  int64_t rank;
  SaveStamp stamp;
  bool syncs;

  /// If this part completes the save, makes that the checkpoint and removes the files that it replaces, for all ranks.
  /// Otherwise the rank that completes it will. `replaced` are this rank's files.
  void publishIfComplete(const std::set<std::string>& replaced) const;
  /// The same, as `FileSystemWriter::publish` describes it. Does nothing if the part is published already.
  void publish(bool haveAllFinished) const;
};

}  // namespace metatrace::checkpoint
