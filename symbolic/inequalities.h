#pragma once

// The search behind proofs of comparisons. Both functions spend the running proof's steps, and answer false for
// "not shown". They may throw ShapeError when a coefficient overflows.

#include "node.h"

namespace metatrace::detail {

bool provesNonNegative(SymInt value);
bool provesZero(SymInt value);

}  // namespace metatrace::detail
