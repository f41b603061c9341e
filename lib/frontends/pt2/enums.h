#pragma once

#include "metatrace/tensor/meta_tensor.h"

namespace metatrace::pt2 {

/// These three take the schema's numbers, which are not c10's. Each throws Unsupported for one that is not known.
DType dtypeOf(int64_t number);
Layout layoutOf(int64_t number);
MemoryFormat memoryFormatOf(int64_t number);
Device deviceOf(std::string_view type, std::optional<int64_t> index);

/// "Infinity", "-Infinity" or "NaN".
double floatOf(std::string_view text);

}  // namespace metatrace::pt2
