#pragma once

#include "metatrace/formats/byte_source.h"

namespace metatrace {

/// Makes `bytes` the content of the file, all at once: after a failure or a crash it is as it was, or absent as it was.
/// Ctrl-C and the like leave no temporary file, and no handler is installed for that.
/// An existing file keeps its permissions, and a symbolic link to one is followed.
/// Throws InputError, with the system's reason.
void writeFileAtomically(const std::string& path, std::string_view bytes);

/// The same for content that `produce` hands over in parts. If that throws, the file stays as it was.
void writeFileAtomically(const std::string& path, const ByteProducer& produce);

}  // namespace metatrace
