#pragma once

#include "metatrace/checkpoint/metadata.h"

#include <set>

namespace metatrace::checkpoint {

/// Follows the staging of a rank's metadata. If that completes the save, this makes it the checkpoint and removes the
/// files that it replaces, for all ranks. Otherwise the rank that completes it will. `replaced` are this rank's.
void publishIfComplete(const std::string& folder, int64_t rank, const SaveStamp& stamp,
                       const std::set<std::string>& replaced, bool syncs);

}  // namespace metatrace::checkpoint
