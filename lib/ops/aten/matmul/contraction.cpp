// Contractions over chosen dimensions, and chains of matrices.

#include "aten/matmul/cuda_memory.h"
#include "aten/matmul/matmul.h"
#include "aten/reduction/reduction.h"
#include "autocast.h"
#include "broadcast.h"
#include "flops.h"

namespace metatrace::aten {
namespace {

MetaTensor contract(OpCall& op, const MetaTensor& a, const MetaTensor& b, const Ints& dimsOfA, const Ints& dimsOfB) {
  op.require(dimsOfA.size() == dimsOfB.size(), "the lists {} and {} differ in length", dimsOfA, dimsOfB);
  requireSameDType(op, a, b);
  for (size_t i = 0; i < dimsOfA.size(); ++i) broadcastSize(op, a.size(dimsOfA[i]), b.size(dimsOfB[i]));
  Dims sizes = reducedSizes(a.sizes(), DimSet::of(op, dimsOfA, a.rank()), false);
  sizes.append(reducedSizes(b.sizes(), DimSet::of(op, dimsOfB, b.rank()), false));
  // A full contraction may be a plain sum of products.
  if (op.device().isCuda() && !op.proves(product(sizes) == 1)) requireFactors(op, a, b);
  if (a.isConj() && b.isConj() && !op.destination() && !op.proves(product(sizes) != 1))
    op.unsupported("a full contraction of two conjugated tensors may itself be conjugated");
  return op.newContiguous(sizes, a.dtype());
}

void tensordot(OpCall& op) {
  requireNoAutocastInto(op);
  op.returns(contract(op, op.tensor(0), op.tensor(1), op.integers(2), op.integers(3)));
}

void inner(OpCall& op) {
  requireNoAutocastInto(op);
  const MetaTensor& a = op.tensor(0);
  const MetaTensor& b = op.tensor(1);
  const bool isScaling = a.rank() == 0 || b.rank() == 0;
  if (!isScaling) op.requireEqual(a.size(-1), b.size(-1), "last sizes");
  const MetaTensor result = isScaling ? multiplyElements(op, a, b) : contract(op, a, b, {-1}, {-1});
  if (!isScaling && op.destination()) requireSameDType(op, result, *op.destination());
  op.returns(result);
}

void vecdot(OpCall& op) {
  const MetaTensor& x = op.tensor(0);
  const MetaTensor& y = op.tensor(1);
  requireInexact(op, x.dtype());
  requireSameDType(op, x, y);
  if (x.rank() == 1 && y.rank() == 1) {
    op.requireEqual(x.size(0), y.size(0), "lengths");
    return op.returns(conjugatedIf(!x.isConj() && y.isConj(), op.newContiguous({}, x.dtype())));
  }
  op.returns(reduce(op, op.newContiguous(broadcastSizes(op, x.sizes(), y.sizes()), x.dtype()), x.dtype()));
}

void bilinear(OpCall& op) {
  const MetaTensor& a = op.tensor(0);
  const MetaTensor& b = op.tensor(1);
  const MetaTensor& weight = op.tensor(2);
  requireSameDType(op, a, b);
  requireFactors(op, a, weight);
  // With nothing to compute, eager never looks past the weight's third dimension.
  op.require((weight.rank() == 3) | (a.numel() == 0) | (weight.numel() == 0), "{} must have rank 3", weight);
  requireRank(op, b, a.rank());
  op.requireEqual(a.size(-1), weight.size(1), "the first input's and the weight's features");
  op.requireEqual(b.size(-1), weight.size(2), "the second input's and the weight's features");
  op.require((a.size(-1) != 0) & (b.size(-1) != 0), "an input has no features");
  Dims sizes;
  for (int64_t dim = 0; dim < a.rank() - 1; ++dim)
    sizes.push_back(op.requireEqual(a.size(dim), b.size(dim), "batch sizes"));
  sizes.push_back(weight.size(0));
  const MetaTensor result = op.newContiguous(sizes, a.dtype());
  const MetaTensor* bias = op.optionalTensor(3);
  if (!bias) return op.returns(result);
  requireSameDType(op, a, *bias);
  op.requireEqual(bias->size(0), weight.size(0), "the bias's and the weight's features");
  op.returns(multiplyElements(op, result, *bias));  // A sum is laid out as a product is.
}

/// Each of three operands gains dimensions of size 1. Their product is summed over `sumdim`.
void trilinear(OpCall& op) {
  const int64_t rank = op.tensor(0).rank() + std::ssize(op.symInts(3));
  const int64_t unrolled = op.integer("unroll_dim");
  op.require(unrolled >= 0 && unrolled < rank, "unroll_dim {} is outside [0, {})", unrolled, rank);
  Dims sizes(rank, 0);
  for (size_t operand = 0; operand < 3; ++operand) {
    const DimSet added = DimSet::of(op, op.integers(3 + operand), rank);
    for (int64_t dim = 0, own = 0; dim < rank; ++dim)
      if (!added.contains(dim)) sizes[dim] = op.tensor(operand).size(own++);
  }
  const DimSet summed = DimSet::of(op, op.integers("sumdim"), rank);
  op.returns(op.newContiguous(reducedSizes(sizes, summed, false), op.tensor(0).dtype()));
}

/// The first and the last factor may be vectors.
void multiDot(OpCall& op) {
  requireNoAutocastInto(op);
  const TensorList factors = op.tensors(0);
  op.require(factors.size() >= 2, "there must be at least 2 tensors, not {}", factors.size());
  const MetaTensor& first = *factors.front();
  const MetaTensor& last = *factors.back();
  for (const MetaTensor* factor : factors)
    if (factor->rank() != 1 || (factor != &first && factor != &last)) requireRank(op, *factor, 2);
  for (size_t i = 1; i < factors.size(); ++i) {
    requireFactors(op, first, *factors[i]);
    op.requireEqual(factors[i - 1]->size(-1), factors[i]->size(0), "inner sizes");
  }
  Dims sizes;
  if (first.rank() == 2) sizes.push_back(first.size(0));
  if (last.rank() == 2) sizes.push_back(last.size(1));
  op.returns(op.newContiguous(sizes, first.dtype()));
}

void chainMatmul(OpCall& op) {
  const TensorList factors = op.tensors(0);
  for (const MetaTensor* factor : factors) requireRank(op, *factor, 2);
  factors.size() == 1 ? op.returns(op.newLike(*factors.front())) : multiDot(op);
}

/// Against a size of 1, the other operand is summed first. With no dimension to sum over, it is an outer product.
SymInt tensordotFlops(OpCall& op) {
  const Ints dimsOfA = op.integers(2);
  const Ints dimsOfB = op.integers(3);
  SymInt flops = dimsOfA.empty() ? 0 : 2 * op.result().numel();
  for (size_t i = 0; i < dimsOfA.size(); ++i)
    flops *= min(op.tensor(0).size(dimsOfA[i]), op.tensor(1).size(dimsOfB[i]));
  return flops;
}

SymInt innerFlops(OpCall& op) { return op.tensor(0).rank() == 0 || op.tensor(1).rank() == 0 ? 0 : productFlops<0>(op); }

SymInt vecdotFlops(OpCall& op) { return 2 * product(broadcastSizes(op, op.tensor(0).sizes(), op.tensor(1).sizes())); }

/// For each element of the result, the first input times one matrix of the weight, and that times the second input.
SymInt bilinearFlops(OpCall& op) {
  return 2 * op.result().numel() * (op.tensor(0).size(-1) + 1) * op.tensor(1).size(-1);
}

SymInt trilinearFlops(OpCall& op) {
  const int64_t rank = op.tensor(0).rank() + std::ssize(op.symInts(3));
  const DimSet summed = DimSet::of(op, op.integers("sumdim"), rank);
  Equation equation{.operandAxes = {}, .resultRank = op.result().rank(), .axisCount = rank};
  for (size_t operand = 0; operand < 3; ++operand) {
    const DimSet added = DimSet::of(op, op.integers(3 + operand), rank);
    Ints& axes = equation.operandAxes.emplace_back();
    for (int64_t dim = 0, nextKept = 0, nextSummed = equation.resultRank; dim < rank; ++dim) {
      const int64_t axis = summed.contains(dim) ? nextSummed++ : nextKept++;
      if (!added.contains(dim)) axes.push_back(axis);
    }
    if (std::ssize(axes) != op.tensor(operand).rank()) op.unsupported("its operands expand to different ranks");
  }
  return contractionFlops(op, equation, {&op.tensor(0), &op.tensor(1), &op.tensor(2)});
}

}  // namespace

void registerContractionRules(RuleTable& rules) {
  rules.add("aten.chain_matmul.default", "(Tensor[] matrices) -> Tensor", chainMatmul)
      .autocast(CastPolicy::BySteps, CastPolicy::Lower)
      .steps(matrixChainSteps);
  rules
      .add("aten.tensordot.default", "(Tensor self, Tensor other, int[] dims_self, int[] dims_other) -> Tensor",
           tensordot)
      .out()
      .autocast(CastPolicy::BySteps, CastPolicy::Widest)
      .cost(tensordotFlops)
      .steps(tensordotSteps);
  rules.add("aten.inner.default", "(Tensor self, Tensor other) -> Tensor", inner)
      .out("out", {.casts = true})
      .autocast(CastPolicy::BySteps)
      .cost(innerFlops)
      .steps(innerSteps);
  rules.add("aten.linalg_vecdot.default", "(Tensor x, Tensor y, *, int dim=-1) -> Tensor", vecdot)
      .out("out", kUnchecked)
      .autocast(CastPolicy::Lower)
      .cost(vecdotFlops)
      .steps(vecdotSteps);
  rules
      .add("aten.bilinear.default", "(Tensor input1, Tensor input2, Tensor weight, Tensor? bias=None) -> Tensor",
           bilinear)
      .autocast(CastPolicy::None, CastPolicy::Widest)
      .cost(bilinearFlops)
      .steps(bilinearSteps);
  rules
      .add("aten._trilinear.default",
           "(Tensor i1, Tensor i2, Tensor i3, int[] expand1, int[] expand2, int[] expand3, int[] sumdim, "
           "int unroll_dim=1) -> Tensor",
           trilinear)
      .cost(trilinearFlops)
      .scratch([](OpCall& op) { return sum(trilinearProductBytes(op)); })
      .onCuda(cuda::trilinearMemory);
  rules.add("aten.linalg_multi_dot.default", "(Tensor[] tensors) -> Tensor", multiDot)
      .out()
      .autocast(CastPolicy::BySteps, CastPolicy::Lower)
      .steps(matrixChainSteps);
}

}  // namespace metatrace::aten
