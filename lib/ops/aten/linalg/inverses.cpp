// Inverses and determinants.

#include "aten/linalg/linalg.h"
#include "aten/reduction/reduction.h"

namespace metatrace::aten {
namespace {

void inverse(OpCall& op) {
  const MetaTensor& self = squareMatrices(op);
  requireLapackType(op, self);
  op.returns(newColumnMajor(op, self.sizes(), self.dtype()));
}

void inverseAndStatus(OpCall& op) {
  inverse(op);
  op.returns(newStatus(op, op.tensor(0)));
}

void choleskyInverse(OpCall& op) {
  const MetaTensor& self = squareMatrices(op);
  op.returns(newInDestination(op, self.sizes(), self.dtype()));
}

/// The first `ind` dimensions count as rows and the rest as columns. The result is the column-major inverse of that
/// matrix, with the two groups unflattened again.
void tensorInverse(OpCall& op) {
  const MetaTensor& self = op.tensor(0);
  const int64_t split = op.integer("ind");
  op.require(split > 0 && split <= self.rank(), "ind {} is outside [1, {}]", split, self.rank());
  requireLapackType(op, self);
  requireFactorizable(op, self);
  const Dims rows(std::span<const SymInt>(self.sizes()).first(split));
  const Dims columns(std::span<const SymInt>(self.sizes()).subspan(split));
  const SymInt side = op.requireEqual(product(rows), product(columns), "the numbers of rows and columns");
  Strides strides{contiguousStrides(columns)};
  for (const SymInt stride : contiguousStrides(rows)) strides.values.push_back(stride * side);
  for (const SymInt size : self.sizes()) strides.hasExactUnitStrides &= size != 1;
  op.returns(op.newDense(followedBy(columns, rows), std::move(strides), self.dtype()));
}

void det(OpCall& op) {
  const MetaTensor& self = squareMatrices(op);
  requireInexact(op, self.dtype());
  op.returns(newPerMatrix(op, self, self.dtype()));
}

void logdet(OpCall& op) {
  requireLapackType(op, op.tensor(0));
  det(op);
}

void slogdet(OpCall& op) {
  logdet(op);
  op.returns(newPerMatrix(op, op.tensor(0), toReal(op.tensor(0).dtype())));
}

/// The form of a rule that keeps its LU factors for the backward pass.
template <void (*kRule)(OpCall&)>
void withLu(OpCall& op) {
  kRule(op);
  const MetaTensor& self = op.tensor(0);
  op.returns(withoutGrad(newColumnMajor(op, self.sizes(), self.dtype())), newPivots(op, self));
}

}  // namespace

void registerInverseRules(RuleTable& rules) {
  rules.add("aten.inverse.default", "(Tensor self) -> Tensor", inverse)
      .out()
      .autocast(CastPolicy::Float32, CastPolicy::None)
      .scratch(factorizationWorkspace);
  rules.add("aten.linalg_inv.default", "(Tensor A) -> Tensor", inverse)
      .out()
      .autocast(CastPolicy::Float32, CastPolicy::None)
      .scratch(factorizationWorkspace);
  rules
      .add("aten.linalg_inv_ex.default", "(Tensor A, *, bool check_errors=False) -> (Tensor inverse, Tensor info)",
           inverseAndStatus)
      .out("inverse", {}, {"inverse", "info"})
      .autocast(CastPolicy::Float32, CastPolicy::None)
      .scratch(factorizationWorkspace);
  rules.add("aten.cholesky_inverse.default", "(Tensor self, bool upper=False) -> Tensor", choleskyInverse)
      .out("out", kCasts)
      .autocast(CastPolicy::Float32, CastPolicy::None)
      .scratch(factorizationWorkspace);
  rules.add("aten.linalg_tensorinv.default", "(Tensor self, int ind=2) -> Tensor", tensorInverse)
      .out("out", kCopied)
      .autocast(CastPolicy::Float32, CastPolicy::None)
      .scratch(factorizationWorkspace);

  rules.add("aten.det.default", "(Tensor self) -> Tensor", det).scratch(factorizationWorkspace);
  rules.add("aten.logdet.default", "(Tensor self) -> Tensor", logdet).scratch(factorizationWorkspace);
  rules.add("aten.linalg_det.default", "(Tensor A) -> Tensor", det).out().scratch(factorizationWorkspace);
  rules.add("aten._linalg_det.default", "(Tensor A) -> (Tensor result, Tensor LU, Tensor pivots)", withLu<det>)
      .out("result", {}, {"result", "LU", "pivots"})
      .scratch(factorizationWorkspace);
  rules.add("aten.slogdet.default", "(Tensor self) -> (Tensor sign, Tensor logabsdet)", slogdet)
      .out("out", {}, {"sign", "logabsdet"})
      .scratch(factorizationWorkspace);
  rules.add("aten.linalg_slogdet.default", "(Tensor A) -> (Tensor sign, Tensor logabsdet)", slogdet)
      .out("out", {}, {"sign", "logabsdet"})
      .scratch(factorizationWorkspace);
  rules
      .add("aten._linalg_slogdet.default", "(Tensor A) -> (Tensor sign, Tensor logabsdet, Tensor LU, Tensor pivots)",
           withLu<slogdet>)
      .out("sign", {}, {"sign", "logabsdet", "LU", "pivots"})
      .scratch(factorizationWorkspace);
}

}  // namespace metatrace::aten
