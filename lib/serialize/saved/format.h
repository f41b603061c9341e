#pragma once

// What the writer and the reader of saved graphs share.

#include "metatrace/graph/graph.h"

namespace metatrace::saved {

constexpr std::string_view kFormat = "meta-trace graph";

/// A reader refuses a field that it does not know, so any new one needs a new version. Older versions stay readable:
/// `tests/serialize/` keeps a file of each.
constexpr int64_t kVersion = 5;

/// Millions of nodes fit. Parsing takes several times a file's size in memory.
constexpr size_t kMostBytes = size_t{1} << 30;

}  // namespace metatrace::saved
