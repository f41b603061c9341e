#pragma once

#include <string_view>

namespace metatrace {

/// What a failed download has left in place of a file, for an error message: "a Git LFS pointer". Otherwise empty.
/// 512 bytes are enough to tell.
std::string_view describeStandIn(std::string_view bytes);
/// The same for any file that is not a zip. Empty if nothing is known.
std::string_view describeForeignFile(std::string_view bytes);

}  // namespace metatrace
