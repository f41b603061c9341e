#pragma once

#include "metatrace/symbolic/sym_int.h"

namespace metatrace {

/// What a size multiplies the next dense stride by. Eager counts a size of 0 as 1.
inline SymInt strideFactor(SymInt size) { return size.isSameAs(0) ? SymInt(1) : size; }

}  // namespace metatrace
