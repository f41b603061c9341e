#pragma once

#include "metatrace/formats/byte_source.h"

namespace metatrace::checkpoint {

/// In hexadecimal.
std::string sha256Of(const ByteProducer& produce);

}  // namespace metatrace::checkpoint
