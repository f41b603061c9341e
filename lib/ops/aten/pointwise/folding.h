#pragma once

// Carrying the known elements of small integer and boolean tensors through pointwise operators.

#include "metatrace/ops/op_call.h"

namespace metatrace::aten {

/// One element of each operand, with booleans as 0 and 1.
struct Elements {
  OpCall& op;
  /// What the operator computes in: int64, int32 or bool.
  DType dtype;
  InlineVector<SymInt, 3> values = {};

  SymInt operator[](size_t operand) const { return values[operand]; }
};

/// One element of the result. Empty where no formula is exact.
using Folded = std::optional<SymScalar>;
using Fold = Folded (*)(const Elements&);

/// Records the elements of the new `result`, if those of all operands are known and nothing wraps around in `dtype`.
void foldElements(OpCall& op, Fold fold, std::span<const Arg> operands, DType dtype, const MetaTensor& result);

}  // namespace metatrace::aten
