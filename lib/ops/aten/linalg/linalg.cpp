#include "aten/linalg/linalg.h"

#include "aten/families.h"
#include "aten/views.h"

namespace metatrace::aten {

namespace {

bool isLapackType(DType dtype) { return toReal(dtype) == DType::Float32 || toReal(dtype) == DType::Float64; }

}  // namespace

void requireMatrices(OpCall& op, const MetaTensor& self) {
  op.require(self.rank() >= 2, "{} is no matrix or batch of them", self);
}

void requireSquare(OpCall& op, const MetaTensor& self) {
  requireMatrices(op, self);
  op.requireEqual(self.size(-2), self.size(-1), "the sides of a square matrix");
}

void requireLapackType(OpCall& op, const MetaTensor& self) {
  op.require(isLapackType(self.dtype()), "{} cannot be factorized", self.dtype());
}

void requireFactorizable(OpCall& op, const MetaTensor& self) {
  const Device device = op.device();
  if (!isLapackType(self.dtype()) && !device.isMeta())
    op.require(self.numel() == 0, "{} cannot be factorized", self.dtype());
  if (!device.isCpu() && !device.isCuda() && !device.isMeta())
    op.unsupported(fmt::format("the layout of a factorization is not known on {}", device));
  if (device.isMeta() && op.rule().writesData)
    op.unsupported("the meta kernels of factorizations follow no one rule for their out= tensors");
}

void requirePivots(OpCall& op, const MetaTensor& factors, const MetaTensor& pivots, bool allowsAnyInteger) {
  op.require(allowsAnyInteger ? isInteger(pivots.dtype()) : pivots.dtype() == DType::Int32, "the pivots cannot be {}",
             pivots.dtype());
  op.require(areEqual(pivots.sizes(), followedBy(batchSizes(factors), {shorterSide(factors)})),
             "{} are not the pivots of {}", pivots, factors);
}

const MetaTensor& matrices(OpCall& op, ArgKey key) {
  const MetaTensor& self = op.tensor(key);
  requireMatrices(op, self);
  requireFactorizable(op, self);
  return self;
}

const MetaTensor& squareMatrices(OpCall& op, ArgKey key) {
  requireSquare(op, op.tensor(key));
  return matrices(op, key);
}

SymBool isColumnMajor(OpCall& op, const MetaTensor& self) { return isContiguous(transpose(op, self, -2, -1)); }

MetaTensor newColumnMajor(OpCall& op, const Dims& sizes, DType dtype) {
  Dims strides = contiguousStrides(sizes);
  if (const size_t rank = sizes.size(); rank >= 2) {
    strides[rank - 2] = 1;
    strides[rank - 1] = sizes[rank - 2];
  }
  return op.newDense(sizes, {strides}, dtype);
}

MetaTensor newFactor(OpCall& op, const MetaTensor& self, SymInt rows, SymInt columns) {
  return newColumnMajor(op, followedBy(batchSizes(self), {rows, columns}), self.dtype());
}

MetaTensor newPerMatrix(OpCall& op, const MetaTensor& self, DType dtype, const Dims& sizes) {
  return op.newContiguous(followedBy(batchSizes(self), sizes), dtype);
}

MetaTensor withoutGrad(const MetaTensor& result) {
  TensorMeta meta = result.meta();
  meta.requiresGrad = false;
  return result.changed(std::move(meta));
}

void requireUnexpanded(OpCall& op, size_t result, const Dims& sizes, SymBool condition) {
  if (const MetaTensor* out = op.destination(result))
    op.require(!(condition & isExpanded(*out) & (out->numel() != 0) & areEqual(out->sizes(), sizes)),
               "the tensor written to is expanded, so its elements share memory");
}

SymBool isWrittenDirectly(OpCall& op, size_t result, const Dims& sizes, DType dtype) {
  const MetaTensor* out = op.destination(result);
  if (!out) return true;
  if (out->dtype() != dtype) return false;
  return (out->numel() == 0) | (areEqual(out->sizes(), sizes) & isContiguous(*out));
}

MetaTensor newInDestination(OpCall& op, const Dims& sizes, DType dtype, size_t result, SymBool isDirect) {
  const MetaTensor* out = op.destination(result);
  const bool isCopied =
      out && (out->dtype() != dtype || op.proves(areEqual(out->sizes(), sizes)) ||
              !op.decideLayout(isDirect & (out->numel() == 0), "whether the out= tensor gets a copy"));
  return isCopied ? op.newContiguous(sizes, dtype) : newColumnMajor(op, sizes, dtype);
}

bool holdsVectors(OpCall& op, const MetaTensor& a, const MetaTensor& b) {
  op.require(b.rank() > 0, "the right-hand side has no dimensions");
  return b.rank() == 1 || op.decide(areEqual(b.sizes(), followedBy(batchSizes(a), {a.size(-2)})),
                                    "whether the right-hand side is a batch of vectors");
}

SymInt factorizationWorkspace(OpCall& op) {
  op.unsupported("the copies and the workspace of a factorisation are not modelled");
}

void registerLinalgRules(RuleTable& rules) {
  registerDistanceRules(rules);
  registerEigenvalueRules(rules);
  registerFactorizationRules(rules);
  registerInverseRules(rules);
  registerLeastSquaresRules(rules);
  registerPowerRules(rules);
  registerSingularValueRules(rules);
  registerSolverRules(rules);
}

}  // namespace metatrace::aten
