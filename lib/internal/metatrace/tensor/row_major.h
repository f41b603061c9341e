#pragma once

#include "metatrace/tensor/meta_tensor.h"

namespace metatrace {

/// The strides of a contiguous array of real sizes, in which 0 counts as 1. Throws InputError if one would overflow.
Ints rowMajorStrides(const Ints& sizes);

}  // namespace metatrace
