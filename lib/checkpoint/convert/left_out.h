#pragma once

#include "convert/outputs.h"

namespace metatrace::checkpoint {

/// Looks for tensors that are left out, alone or inside an item, and whose elements would be written all the same in an
/// item that shares their storage. Throws InputError if one would stay out of sight, as in a tuple, and
/// otherwise adds a warning.
void checkLeftOutTensors(ConversionJob& job);

}  // namespace metatrace::checkpoint
