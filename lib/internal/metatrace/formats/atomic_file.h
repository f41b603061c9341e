#pragma once

#include "metatrace/formats/byte_source.h"
#include "metatrace/formats/permissions.h"

#include <filesystem>

namespace metatrace {

/// The name that a write to `path` replaces: the same for every spelling of it, whether or not it exists. A link at its
/// end is not followed, except one such as /dev/stdout.
std::filesystem::path placeOf(const std::filesystem::path& path);

/// Makes `bytes` the content of the file, all at once: after a failure or a crash it is as it was, or absent as it was.
/// Ctrl-C and the like leave no temporary file, and no handler is installed for that.
/// An existing file keeps its permissions. A symbolic link is replaced, and the file that it leads to is left alone.
/// Throws InputError, with the system's reason.
void writeFileAtomically(const std::string& path, std::string_view bytes);

/// The same for content that `produce` hands over in parts. If that throws, the file stays as it was.
/// `ifNew` is for a file that takes the place of one of another name.
void writeFileAtomically(const std::string& path, const ByteProducer& produce,
                         const std::optional<Permissions>& ifNew = std::nullopt);

}  // namespace metatrace
