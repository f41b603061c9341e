#pragma once

// Broadcasting of sizes, as NumPy, PyTorch and ONNX share it.

#include "metatrace/ops/op_call.h"

namespace metatrace {

/// Two different symbols give a guard and an exact formula, never a silent merge.
SymInt broadcastSize(OpCall& op, SymInt a, SymInt b);
Dims broadcastSizes(OpCall& op, const Dims& a, const Dims& b);

/// Whether `from` broadcasts to exactly `to`.
SymBool broadcastsTo(const Dims& from, const Dims& to);

}  // namespace metatrace
