#pragma once

// The pointwise steps that eager composes losses, integrals and the like from. A rule takes the same steps, for their
// checks, dtypes and layouts.

#include "metatrace/ops/op_call.h"

namespace metatrace::aten {

class Steps {
public:
  /// Where a reduction follows, no layout need be chosen on the way, and so none is guarded.
  explicit Steps(OpCall& op, bool choosesLayouts = true) : op_(op), choosesLayouts_(choosesLayouts) {}

  /// A Python number of that kind.
  MetaTensor number(DType dtype = DType::Float64) const;

  /// A sum, a product or an extreme.
  MetaTensor combine(const MetaTensor& a, const MetaTensor& b) const;
  MetaTensor subtract(const MetaTensor& a, const MetaTensor& b) const;
  MetaTensor divide(const MetaTensor& a, const MetaTensor& b) const;
  MetaTensor negate(const MetaTensor& self) const;
  /// `exp`, `log` and the like, which make integers floating.
  MetaTensor function(const MetaTensor& self) const;
  /// Any other step, which converts no operand.
  MetaTensor map(const TensorList& operands, DType dtype) const { return step(operands, dtype, std::nullopt); }

  /// Requires that `other` can be combined into `self` in place.
  void requireUpdate(const MetaTensor& self, const MetaTensor& other) const;

private:
  MetaTensor step(const TensorList& operands, DType dtype, std::optional<DType> computeType) const;

  OpCall& op_;
  bool choosesLayouts_;
};

/// The dtype of a quotient.
DType inexactType(DType dtype);

}  // namespace metatrace::aten
