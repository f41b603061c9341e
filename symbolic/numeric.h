#pragma once

// Computing a node's number, at given bindings or at the example.

#include "node.h"

namespace metatrace::detail {

/// A float operation, a float comparison or a rounding to an integer, as Python does it. A unary one ignores `b`.
Number applyFloat(Kind kind, double a, double b);

/// The value at the example sizes, cached on the node. A condition is 0 or 1.
Number exampleOf(Operand operand);

}  // namespace metatrace::detail
