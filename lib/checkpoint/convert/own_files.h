#pragma once

// A conversion may replace its source as a whole. It must not damage it in part.

#include "read/contents.h"

namespace metatrace::checkpoint {

bool isSourcesFolder(const Contents& source, const std::string& folder);

/// Throws InputError if writing this one file would replace one of the source's files, or be read as one of them.
void checkSparesSource(const Contents& source, const std::string& file);

/// The same for a checkpoint of several files, which replaces those of these names in the folder.
void checkSparesSource(const Contents& source, const std::string& folder, const std::vector<std::string>& replaced);

}  // namespace metatrace::checkpoint
