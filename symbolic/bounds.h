#pragma once

// The interval and congruence of an integer under today's facts. Both are cached on the node.

#include "node.h"

namespace metatrace::detail {

Interval intervalOf(SymInt value);
Congruence congruenceOf(SymInt value);

}  // namespace metatrace::detail
