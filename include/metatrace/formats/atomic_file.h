#pragma once

#include <string>
#include <string_view>

namespace metatrace {

/// Makes `bytes` the content of the file, all at once: after a failure or a crash it is as it was, or absent as it was.
/// An existing file keeps its permissions, and a symbolic link to one is followed.
/// Throws InputError, with the system's reason.
void writeFileAtomically(const std::string& path, std::string_view bytes);

}  // namespace metatrace
