#pragma once

// The interval and congruence of an integer under today's facts. Both are cached on the node.

#include "node.h"

#include <cmath>

namespace metatrace::detail {

Interval intervalOf(SymInt value);
Congruence congruenceOf(SymInt value);

struct FloatInterval {
  double lo = -HUGE_VAL;
  double hi = HUGE_VAL;
};

/// Rounding is monotonic, so applying an operation to the bounds gives bounds. Looks a few levels deep only, since
/// float nodes cache nothing. A float with no bound on either side may also be NaN.
FloatInterval floatIntervalOf(SymFloat value, int levels = 6);

}  // namespace metatrace::detail
