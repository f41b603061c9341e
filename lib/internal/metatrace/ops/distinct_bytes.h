#pragma once

#include "metatrace/tensor/meta_tensor.h"

namespace metatrace {

/// The bytes that a kernel moves to read or write the whole tensor. An expanded dimension counts once.
SymInt distinctBytes(const MetaTensor& tensor);

}  // namespace metatrace
