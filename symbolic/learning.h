#pragma once

// Turning a condition that is now known to hold into ranges, congruences, relations and replacements.

#include "node.h"

namespace metatrace::detail {

/// The condition must not be refutable. What is learned lasts until the current scope ends.
void learn(SymBool condition);

}  // namespace metatrace::detail
