#pragma once

// Short spellings of the calls that composite operators make most. Each is one or two `OpCall::call`s.
//
// Steps also run during propagation, as a rule or under autocast. There they must guard no more than the results need,
// so the helpers that say so skip a layout's decision unless the steps are being recorded.

#include "aten/elementwise.h"

namespace metatrace::aten::eager {

inline MetaTensor add(OpCall& op, const Operand& a, const Operand& b) { return op.call("aten.add.Tensor", {a, b}); }
inline MetaTensor sub(OpCall& op, const Operand& a, const Operand& b) { return op.call("aten.sub.Tensor", {a, b}); }
inline MetaTensor mul(OpCall& op, const Operand& a, const Operand& b) { return op.call("aten.mul.Tensor", {a, b}); }
inline MetaTensor div(OpCall& op, const Operand& a, const Operand& b) { return op.call("aten.div.Tensor", {a, b}); }
inline MetaTensor neg(OpCall& op, const MetaTensor& self) { return op.call("aten.neg.default", {self}); }

inline MetaTensor sum(OpCall& op, const MetaTensor& self) { return op.call("aten.sum.default", {self}); }
inline MetaTensor sum(OpCall& op, const MetaTensor& self, const Ints& dims, bool keepdim = false) {
  return op.call("aten.sum.dim_IntList", {self, dims, keepdim});
}

/// `self` if it has that dtype.
inline MetaTensor to(OpCall& op, const MetaTensor& self, DType dtype) {
  return self.dtype() == dtype ? self : op.call("aten.to.dtype", {self, dtype});
}

/// For a new, contiguous tensor.
inline MetaTensor view(OpCall& op, const MetaTensor& self, const Dims& sizes) {
  return op.call("aten.view.default", {self, sizes});
}

/// For an operand whose layout no result shows. Unless the steps are recorded, a contiguous tensor stands in for it.
MetaTensor anyLayout(OpCall& op, const MetaTensor& self);

/// The first N operands of pointwise steps that end in a reduction. Their stand-ins are already broadcast.
template <size_t N>
std::array<MetaTensor, N> anyLayouts(OpCall& op) {
  std::array<MetaTensor, N> operands;
  TensorList all;
  for (size_t i = 0; i < N; ++i) all.push_back(&(operands[i] = op.tensor(i)));
  if (op.recorder()) return operands;
  const Dims sizes = commonSizes(op, all);
  for (MetaTensor& operand : operands)
    if (operand.rank() > 0) operand = op.newContiguous(sizes, operand.dtype());
  return operands;
}

/// `self.contiguous().view(sizes)`, for a result that does not show whether it copied.
MetaTensor contiguousView(OpCall& op, const MetaTensor& self, const Dims& sizes);

/// Whether the dimensions in [first, end) can be viewed as one.
SymBool areMergeable(const MetaTensor& self, int64_t first, int64_t end);

/// The `reshape` that merges each run of `counts[i]` dimensions into one, for a result that does not show whether it
/// copied. Its one decision is exact at every size, where `aten.reshape` answers for sizes like the example's.
MetaTensor merged(OpCall& op, const MetaTensor& self, const Ints& counts);

/// The steps of an operator that passes its arguments on to another, and returns that one's result number `result`.
RuleFunction forwardsTo(std::string name, size_t result = 0);

}  // namespace metatrace::aten::eager
