#pragma once

#include "metatrace/ops/op_call.h"

namespace metatrace {

/// If this thread's autocast changes the call, makes the steps that eager would, returns their results through `op`,
/// and gives true. The steps are the casts, and then the operator with autocast off.
bool runUnderAutocast(OpCall& op);

/// For an `out=` form whose steps autocast changes, though it does not change the last, which writes the result.
void requireNoAutocastInto(OpCall& op);

}  // namespace metatrace
