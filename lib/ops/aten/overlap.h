#pragma once

// Operands that share memory with the tensor that is written to.

#include "metatrace/ops/op_call.h"

namespace metatrace::aten {

/// Refuses an operand that covers some of the destination's memory, unless it is the same elements in the same order.
/// Like eager, it looks only at tensors that are dense.
void requireNoPartialOverlap(OpCall& op, const MetaTensor& destination, const MetaTensor& operand);
/// Refuses also an operand that is the destination's very elements.
void requireNoOverlap(OpCall& op, const MetaTensor& destination, const MetaTensor& operand);

}  // namespace metatrace::aten
