// The calls that eager makes for contractions and for chains of matrices.

#include "aten/eager.h"
#include "aten/matmul/matmul.h"
#include "aten/reduction/reduction.h"

namespace metatrace::aten {
namespace {

Ints dimsOutside(OpCall& op, const MetaTensor& tensor, const Ints& dims) {
  const DimSet given = DimSet::of(op, dims, tensor.rank());
  Ints others;
  for (int64_t dim = 0; dim < tensor.rank(); ++dim)
    if (!given.contains(dim)) others.push_back(dim);
  return others;
}

MetaTensor permutedAs(OpCall& op, const MetaTensor& tensor, Ints first, const Ints& rest) {
  first.append(rest);
  return op.call("aten.permute.default", {tensor, first});
}

/// The contraction of two tensors whose kept dimensions, the first of `a` and the last of `b`, all have size 1.
MetaTensor fullContraction(OpCall& op, MetaTensor a, MetaTensor b, int64_t rank) {
  while (a.rank() > rank) a = op.call("aten.select.int", {a, 0, 0});
  while (b.rank() > rank) b = op.call("aten.select.int", {b, -1, 0});
  a = eager::anyLayout(op, a);
  b = eager::anyLayout(op, b);
  if (op.decideLayout(isContiguous(a) & isContiguous(b), "whether the factors are contiguous"))
    return op.call("aten.dot.default", {eager::merged(op, a, {rank}), eager::merged(op, b, {rank})});
  return op.call("aten.sum.default", {eager::mul(op, a, b), named("dtype", a.dtype())});
}

/// The order of products that takes the fewest multiplications, with eager's way of breaking ties.
class MatrixChain {
public:
  MatrixChain(OpCall& op, std::vector<MetaTensor> factors)
      : op_(op), factors_(std::move(factors)), plans_(factors_.size(), std::vector<Plan>(factors_.size())) {
    for (size_t length = 2; length <= factors_.size(); ++length)
      for (size_t first = 0; first + length <= factors_.size(); ++first) plan(first, first + length - 1);
  }

  MetaTensor multiply(size_t first, size_t last) {
    if (first == last) return factors_[first];
    const size_t split = plans_[first][last].split;
    const MetaTensor right = multiply(split + 1, last);
    return op_.call("aten.mm.default", {multiply(first, split), right});
  }

private:
  struct Plan {
    SymInt cost = 0;
    /// The last factor of the left part.
    size_t split = 0;
  };

  void plan(size_t first, size_t last) {
    Plan& best = plans_[first][last];
    for (size_t split = first; split < last; ++split) {
      const SymInt cost = plans_[first][split].cost + plans_[split + 1][last].cost +
                          factors_[first].size(0) * factors_[split].size(1) * factors_[last].size(1);
      const SymBool isBetter = factors_.size() == 3 ? cost <= best.cost : cost < best.cost;
      // Every order gives the same result, so only recorded steps choose one.
      if (split == first || (op_.recorder() && op_.decideLayout(isBetter, "the order of the products")))
        best = {cost, split};
    }
  }

  OpCall& op_;
  std::vector<MetaTensor> factors_;
  std::vector<std::vector<Plan>> plans_;
};

}  // namespace

void tensordotSteps(OpCall& op) {
  MetaTensor a = op.tensor(0);
  MetaTensor b = op.tensor(1);
  const Ints dimsOfA = op.integers(2);
  const Ints dimsOfB = op.integers(3);
  op.require(dimsOfA.size() == dimsOfB.size(), "the lists {} and {} differ in length", dimsOfA, dimsOfB);
  requireSameDType(op, a, b);
  for (size_t i = 0; i < dimsOfA.size(); ++i) {
    const SymInt left = a.size(dimsOfA[i]);
    const SymInt right = b.size(dimsOfB[i]);
    if (!op.recorder() && op.proves(left == right)) continue;
    // Where one factor is broadcast, the other is summed first.
    auto sumAlong = [&](const MetaTensor& factor, int64_t dim) {
      return op.call("aten.sum.dim_IntList", {factor, Ints{dim}, true, named("dtype", factor.dtype())});
    };
    constexpr std::string_view kQuestion = "whether a contracted dimension has size 1";
    if (op.decide(right == 1, kQuestion))
      a = sumAlong(a, dimsOfA[i]);
    else if (op.decide(left == 1, kQuestion))
      b = sumAlong(b, dimsOfB[i]);
  }

  const Ints keptOfA = dimsOutside(op, a, dimsOfA);
  const Ints keptOfB = dimsOutside(op, b, dimsOfB);
  Dims sizes;
  for (const int64_t dim : keptOfA) sizes.push_back(a.size(dim));
  for (const int64_t dim : keptOfB) sizes.push_back(b.size(dim));
  SymBool isFull = true;
  for (const SymInt size : sizes) isFull &= size == 1;
  a = permutedAs(op, a, keptOfA, dimsOfA);
  b = permutedAs(op, b, dimsOfB, keptOfB);
  const int64_t contracted = std::ssize(dimsOfA);
  if (op.decide(isFull, "whether the result has one element"))
    return op.returns(eager::view(op, fullContraction(op, a, b, contracted), sizes));
  a = eager::merged(op, a, {std::ssize(keptOfA), contracted});
  b = eager::merged(op, b, {contracted, std::ssize(keptOfB)});
  op.returns(eager::view(op, op.call("aten.mm.default", {a, b}), sizes));
}

void innerSteps(OpCall& op) {
  const MetaTensor& a = op.tensor(0);
  const MetaTensor& b = op.tensor(1);
  if (a.rank() == 0 || b.rank() == 0) return;
  op.requireEqual(a.size(-1), b.size(-1), "last sizes");
  op.returns(op.call("aten.tensordot.default", {a, b, Ints{-1}, Ints{-1}}));
}

void vecdotSteps(OpCall& op) {
  const MetaTensor& x = op.tensor(0);
  const MetaTensor& y = op.tensor(1);
  if (x.rank() == 1 && y.rank() == 1) return op.returns(op.call("aten.vdot.default", {x, y}));
  auto resolved = [&](const MetaTensor& factor) { return op.call("aten.resolve_conj.default", {factor}); };
  const MetaTensor products = [&] {
    const MetaTensor left = resolved(op.call("aten.conj.default", {x}));
    return eager::mul(op, left, resolved(y));
  }();
  op.returns(eager::sum(op, products, {op.integer("dim")}));
}

void bilinearSteps(OpCall& op) {
  const MetaTensor& weight = op.tensor(2);
  if (weight.rank() != 3) return;
  const Ints counts{op.tensor(0).rank() - 1, 1};
  const MetaTensor a = eager::merged(op, op.tensor(0), counts);
  const MetaTensor b = eager::merged(op, op.tensor(1), counts);
  Dims sizes = op.tensor(0).sizes();
  sizes.back() = weight.size(0);
  const MetaTensor result = eager::view(
      op, op.call("aten._trilinear.default", {a, weight, b, Ints{1, 3}, Ints{0}, Ints{1, 2}, Ints{2, 3}}), sizes);
  op.returns(op.isNone(3) ? result : eager::add(op, result, op.tensor(3)));
}

std::array<SymInt, 2> trilinearProductBytes(OpCall& op) {
  const int64_t rank = op.tensor(0).rank() + std::ssize(op.symInts(3));
  const int64_t unrolled = op.integer("unroll_dim");
  const DimSet summed = DimSet::of(op, op.integers("sumdim"), rank);
  const DimSet missingFromThird = DimSet::of(op, op.integers(5), rank);
  Dims ofTwo(rank, 1);
  Dims ofThree(rank, 1);
  for (size_t operand = 0; operand < 3; ++operand) {
    const DimSet added = DimSet::of(op, op.integers(3 + operand), rank);
    for (int64_t dim = 0, own = 0; dim < rank; ++dim) {
      if (added.contains(dim)) continue;
      const SymInt size = op.tensor(operand).size(own++);
      if (dim == unrolled) continue;
      if (operand < 2 && !(summed.contains(dim) && missingFromThird.contains(dim))) ofTwo[dim] = size;
      if (!summed.contains(dim)) ofThree[dim] = size;
    }
  }
  const DType dtype = op.tensor(0).dtype();
  return {packedBytes(product(ofTwo), dtype), packedBytes(product(ofThree), dtype)};
}

void matrixChainSteps(OpCall& op) {
  std::vector<MetaTensor> factors;
  for (const MetaTensor* factor : op.tensors(0)) factors.push_back(*factor);
  if (factors.size() < 2) return;
  Dims sizes;
  if (factors.front().rank() == 1)
    factors.front() = op.call("aten.unsqueeze.default", {factors.front(), 0});
  else
    sizes.push_back(factors.front().size(0));
  if (factors.back().rank() == 1)
    factors.back() = op.call("aten.unsqueeze.default", {factors.back(), 1});
  else
    sizes.push_back(factors.back().size(1));
  const size_t last = factors.size() - 1;
  op.returns(eager::view(op, MatrixChain(op, std::move(factors)).multiply(0, last), sizes));
}

}  // namespace metatrace::aten
