// Views that read the same memory in another way: as another dtype, conjugated, negated, or outside autograd.

#include "aten/view/view.h"

namespace metatrace::aten {
namespace {

MetaTensor withFlag(const MetaTensor& self, bool TensorMeta::*flag, bool value) {
  TensorMeta meta = self.meta();
  meta.*flag = value;
  return self.view(std::move(meta));
}

MetaTensor aliasRule(OpCall&, const MetaTensor& self) { return alias(self); }
MetaTensor identity(OpCall&, const MetaTensor& self) { return self; }

MetaTensor detach(OpCall&, const MetaTensor& self) {
  TensorMeta meta = self.meta();
  meta.requiresGrad = false;
  return {std::move(meta), self.storage()};
}

void setRequiresGrad(OpCall& op) {
  const MetaTensor& self = op.tensor(0);
  TensorMeta meta = self.meta();
  meta.requiresGrad = op.flag(1);
  op.require(!meta.requiresGrad || isInexact(self.dtype()), "a tensor of {} cannot require grad", self.dtype());
  op.returns(meta.requiresGrad == self.requiresGrad() ? self : self.changed(std::move(meta)));
}

MetaTensor conj(OpCall&, const MetaTensor& self) { return conjugate(self); }
MetaTensor toggleConj(OpCall& op, const MetaTensor& self) {
  op.require(isComplex(self.dtype()), "the tensor must be complex, not {}", self.dtype());
  return conjugate(self);
}
MetaTensor toggleNeg(OpCall&, const MetaTensor& self) { return withFlag(self, &TensorMeta::isNeg, !self.isNeg()); }
MetaTensor resolveConj(OpCall& op, const MetaTensor& self) { return self.isConj() ? clone(op, self) : self; }
MetaTensor resolveNeg(OpCall& op, const MetaTensor& self) { return self.isNeg() ? clone(op, self) : self; }

void requirePackedRows(OpCall& op, const MetaTensor& self) {
  const TensorMeta& meta = self.meta();
  op.require(!meta.sizes.empty(), "a tensor with no dimensions cannot change its element size");
  constexpr std::string_view kReason = "whether the last stride is 1";
  if (meta.sizes.size() > 1 && !op.decideLayout(self.numel() != 0, kReason))
    op.unsupported("it depends on the strides of an empty tensor");
  op.env().limitLayout(meta.hasExactUnitStrides, kReason);
  op.require(meta.strides.back() == 1, "the last stride must be 1, not {}", meta.strides.back());
}

/// Each element becomes `ratio` narrower ones along the last dimension.
void splitElements(TensorMeta& meta, int64_t ratio) {
  for (SymInt& stride : meta.strides) stride *= ratio;
  meta.strides.back() = 1;
  meta.sizes.back() *= ratio;
  meta.offset *= ratio;
}

/// Each `ratio` elements along the last dimension become a wider one.
void mergeElements(OpCall& op, TensorMeta& meta, int64_t ratio) {
  auto divide = [&](SymInt& value, std::string_view what) {
    op.require(mod(value, ratio) == 0, "the {} {} is not a multiple of {}", what, value, ratio);
    value = floorDiv(value, ratio);
  };
  divide(meta.sizes.back(), "last size");
  divide(meta.offset, "offset");
  for (size_t dim = 0; dim + 1 < meta.strides.size(); ++dim) divide(meta.strides[dim], "stride");
}

MetaTensor viewAsDType(OpCall& op, const MetaTensor& self) {
  op.require(!self.isConj() && !self.isNeg(), "a conjugated or negated view cannot change its dtype");
  TensorMeta meta = self.meta();
  meta.dtype = op.arg(1).dtype();
  meta.requiresGrad = false;
  const int64_t before = itemSize(self.dtype());
  const int64_t after = itemSize(meta.dtype);
  if (before != after) requirePackedRows(op, self);
  if (before > after) splitElements(meta, before / after);
  if (before < after) mergeElements(op, meta, after / before);
  return self.view(std::move(meta));
}

/// The stored real and imaginary parts, along a new last dimension.
MetaTensor storedParts(OpCall& op, const MetaTensor& self) {
  op.require(isComplex(self.dtype()), "the tensor must be complex, not {}", self.dtype());
  TensorMeta meta = self.meta();
  meta.dtype = toReal(self.dtype());
  meta.isConj = false;
  meta.sizes.push_back(1);
  meta.strides.push_back(1);
  splitElements(meta, 2);
  return self.view(std::move(meta));
}

MetaTensor viewAsReal(OpCall& op, const MetaTensor& self) {
  op.require(!self.isConj(), "a conjugated view must be resolved first");
  return storedParts(op, self);
}

MetaTensor viewAsComplex(OpCall& op, const MetaTensor& self) {
  const DType dtype = self.dtype();
  op.require(dtype == DType::Float16 || dtype == DType::Float32 || dtype == DType::Float64,
             "the tensor must be float16, float32 or float64, not {}", dtype);
  op.require(self.rank() > 0, "the tensor must have a last dimension of size 2");
  op.require(self.size(-1) == 2, "the last size must be 2, not {}", self.size(-1));
  op.require(self.stride(-1) == 1, "the last stride must be 1, not {}", self.stride(-1));
  TensorMeta meta = self.meta();
  meta.dtype = toComplex(dtype);
  // The stride of a dimension of size 1 may be odd, and is rounded down.
  for (int64_t dim = 0; dim + 1 < self.rank(); ++dim)
    meta.strides[dim] -= select(self.size(dim) == 1, mod(self.stride(dim), 2), 0);
  mergeElements(op, meta, 2);
  meta.sizes.pop_back();
  meta.strides.pop_back();
  return self.view(std::move(meta));
}

MetaTensor real(OpCall& op, const MetaTensor& self) {
  return isComplex(self.dtype()) ? selectIndex(op, storedParts(op, self), -1, 0) : self;
}

MetaTensor imag(OpCall& op, const MetaTensor& self) {
  const MetaTensor stored = selectIndex(op, storedParts(op, self), -1, 1);
  return self.isConj() ? toggleNeg(op, stored) : stored;
}

}  // namespace

MetaTensor conjugate(const MetaTensor& self) {
  return isComplex(self.dtype()) ? withFlag(self, &TensorMeta::isConj, !self.isConj()) : self;
}

void registerReinterpretRules(RuleTable& rules) {
  addView(rules, "aten.alias.default", "", aliasRule).copying();
  addView(rules, "aten.detach.default", "", detach).inPlace().copying();
  rules.add("aten.requires_grad_.default", "(Tensor(a!) self, bool requires_grad=True) -> Tensor(a!)", setRequiresGrad)
      .keepsData();
  addView(rules, "aten.lift_fresh.default", "", identity).copying();
  rules.add("aten.lift.default", "(Tensor self) -> Tensor", [](OpCall& op) { op.returns(op.tensor(0)); });

  addView(rules, "aten.conj.default", "", conj);
  addView(rules, "aten._conj.default", "", toggleConj).copying();
  addView(rules, "aten._neg_view.default", "", toggleNeg).copying();
  addView(rules, "aten.resolve_conj.default", "", resolveConj);
  addView(rules, "aten.resolve_neg.default", "", resolveNeg);

  addView(rules, "aten.view.dtype", "ScalarType dtype", viewAsDType).copying("dtype_out");
  addView(rules, "aten.view_as_real.default", "", viewAsReal).copying();
  addView(rules, "aten.view_as_complex.default", "", viewAsComplex)
      .copying()
      .entry()
      .autocast(CastPolicy::Float32, CastPolicy::None);
  addView(rules, "aten.real.default", "", real);
  addView(rules, "aten.imag.default", "", imag);
}

}  // namespace metatrace::aten
