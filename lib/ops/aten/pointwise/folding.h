#pragma once

// Carrying the known elements of small tensors through pointwise operators.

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

/// One element of each operand, rounded to what the operator computes in: float32 or float64.
struct Reals {
  OpCall& op;
  DType dtype;
  InlineVector<SymFloat, 3> values = {};

  SymFloat operator[](size_t operand) const { return values[operand]; }
  SymFloat rounded(SymFloat value) const { return dtype == DType::Float32 ? f32(value) : value; }
};

/// One element of the result. Empty where no formula is exact.
using Folded = std::optional<SymScalar>;
using Fold = Folded (*)(const Elements&);
/// It takes one step in double precision, which then rounds to float32 as a step in float32 would.
using RealFold = Folded (*)(const Reals&);

/// Records the elements of the new `result`, if those of all operands are known and nothing wraps around in `dtype`.
void foldElements(OpCall& op, Fold fold, std::span<const Arg> operands, DType dtype, const MetaTensor& result);
void foldElements(OpCall& op, RealFold fold, std::span<const Arg> operands, DType dtype, const MetaTensor& result);

}  // namespace metatrace::aten
