#pragma once

// Building float nodes by kind, for code that rebuilds formulas.

#include "node.h"

namespace metatrace::detail {

/// A unary operation ignores `b`.
SymFloat floatOperation(Kind kind, SymFloat a, SymFloat b = {});
SymBool floatComparison(Kind kind, SymFloat a, SymFloat b);
SymInt roundToInteger(Kind kind, SymFloat a);

}  // namespace metatrace::detail
