#pragma once

// The pickle in `.metadata`.

#include "metatrace/checkpoint/metadata.h"

namespace metatrace::checkpoint {

/// The field for what we add. It holds only strings and numbers, and PyTorch ignores it.
constexpr std::string_view kOwnField = "metatrace";

/// Throws InputError if it is anything else, a chunk is out of bounds, or a file is outside the folder. A chunk that
/// has no place keeps `Place::kNoFile`.
Metadata parseMetadata(std::string_view bytes);

/// With the names of PyTorch 2.0, which later releases read too.
std::string pickleMetadata(const Metadata& metadata);

}  // namespace metatrace::checkpoint
