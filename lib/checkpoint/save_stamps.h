#pragma once

// Ranks that save on their own never hear from each other, so each stamps its metadata with the save that it is from.

#include "metatrace/checkpoint/metadata.h"

namespace metatrace::checkpoint {

/// The metadata files of two other ranks: the lowest and the next. If every rank agrees with its two, all agree, and
/// the reading grows only linearly with the ranks.
std::vector<std::string> peersOf(int64_t rank, const std::vector<std::string>& names);

/// Empty if the file has none. Throws InputError.
std::optional<SaveStamp> stampIn(const std::string& path);

/// The number of this rank's next save: one more than its last, or that of its peers if it has missed a save.
int64_t nextSaveNumber(const std::string& folder, int64_t rank, const std::vector<std::string>& names);

/// Throws InputError unless the stamp of a file equals that of the file `otherName`.
void checkSameSave(const std::optional<SaveStamp>& stamp, const std::optional<SaveStamp>& other,
                   const std::string& otherName);

}  // namespace metatrace::checkpoint
