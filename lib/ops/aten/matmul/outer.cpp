// Products in which nothing is summed. They are pointwise underneath, so they promote dtypes.

#include "aten/elementwise.h"
#include "aten/matmul/matmul.h"
#include "aten/views.h"

namespace metatrace::aten {
namespace {

Dims outerSizes(OpCall& op, const MetaTensor& a, const MetaTensor& b) {
  requireRank(op, a, 1);
  requireRank(op, b, 1);
  return {a.size(0), b.size(0)};
}

void outer(OpCall& op) {
  const MetaTensor& a = op.tensor(0);
  const MetaTensor& b = op.tensor(1);
  op.returns(op.newContiguous(outerSizes(op, a, b), resultType({&a, &b})));
}

void addr(OpCall& op) {
  const MetaTensor& a = op.tensor(1);
  const MetaTensor& b = op.tensor(2);
  const MetaTensor self = expand(op, op.tensor(0), outerSizes(op, a, b));
  const DType dtype = resultType({&self, &a, &b});
  for (const DType scale : {op.arg("beta").elementType(), op.arg("alpha").elementType()})
    op.require(scale == DType::Bool ? dtype == DType::Bool : !isInexact(scale) || isInexact(dtype),
               "a result of {} cannot be scaled by a number of {}", dtype, scale);
  // A vector has no say in the order of two dimensions.
  op.returns(elementwise(op, {&self}, dtype, dtype));
}

/// Pads the sizes to `rank` dimensions, then puts a 1 before or after each.
Dims interleavedSizes(const MetaTensor& tensor, int64_t rank, bool isOuter) {
  Dims sizes(2 * rank, 1);
  for (int64_t back = 1; back <= tensor.rank(); ++back)
    sizes[2 * (rank - back) + (isOuter ? 0 : 1)] = tensor.size(-back);
  return sizes;
}

void kron(OpCall& op) {
  const MetaTensor& a = op.tensor(0);
  const MetaTensor& b = op.tensor(1);
  const int64_t rank = std::max(a.rank(), b.rank());
  const Dims outerPart = interleavedSizes(a, rank, true);
  const Dims innerPart = interleavedSizes(b, rank, false);
  Dims sizes;
  for (int64_t dim = 0; dim < rank; ++dim) sizes.push_back(outerPart[2 * dim] * innerPart[2 * dim + 1]);
  if (op.destination() || (a.hasCanonicalStrides() && b.hasCanonicalStrides()))
    return op.returns(op.newContiguous(sizes, promoteTypes(a.dtype(), b.dtype())));
  // Eager views the product and never copies it, so it refuses operands whose layouts do not interleave.
  op.returns(view(op, multiplyElements(op, view(op, a, outerPart), view(op, b, innerPart)), sizes));
}

/// Each product is added to `self`, as in `addmm` with an inner size of 1.
SymInt addrFlops(OpCall& op) { return 2 * op.result().numel(); }

}  // namespace

void registerOuterRules(RuleTable& rules) {
  constexpr Writing kCasts = {.casts = true};
  for (const char* name : {"aten.outer.default", "aten.ger.default"})
    rules.add(name, "(Tensor self, Tensor vec2) -> Tensor", outer).out("out", kCasts);
  rules
      .add("aten.addr.default", "(Tensor self, Tensor vec1, Tensor vec2, *, Scalar beta=1, Scalar alpha=1) -> Tensor",
           addr)
      .inPlace(kCasts)
      .out("out", kCasts)
      .autocast(CastPolicy::None, CastPolicy::Lower)
      .cost(addrFlops);
  rules.add("aten.kron.default", "(Tensor self, Tensor other) -> Tensor", kron).out("out", kCasts);
}

}  // namespace metatrace::aten
