#pragma once

// The symbols of a trace's inputs.

#include "trace/recording.h"

namespace metatrace::python {

/// The size that `formula` spells, such as `batch` or `2*half + 1`. It may hold one name that is new, which is declared
/// with the example that makes the size `example`, and with a range that keeps the size in `range`.
/// Throws InputError if there is no such example. `subject` is "dimension 1 of input_ids".
SymInt declareSize(Recording& recording, std::string_view formula, int64_t example, Range range,
                   const std::string& subject);

/// Strides for `sizes` that are the example's at the example. Where it is dense they are products of sizes, and a gap
/// that the sizes do not explain gets a symbol.
Dims declareStrides(Recording& recording, std::string_view input, const Dims& sizes,
                    const std::vector<int64_t>& exampleStrides);

}  // namespace metatrace::python
