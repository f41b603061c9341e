#pragma once

#include "metatrace/formats/pickle.h"

namespace metatrace::checkpoint {

/// What Python's `str` gives for a pickled NumPy integer, boolean, float64 or string. Empty for any other value.
std::optional<std::string> textOfNumpyScalar(pickle::Value value);

}  // namespace metatrace::checkpoint
