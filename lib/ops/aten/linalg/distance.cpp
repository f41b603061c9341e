// Distances and cross products between vectors. Their results are contiguous.

#include "aten/cuda/kernel_memory.h"
#include "aten/cuda/staging.h"
#include "aten/eager.h"
#include "aten/elementwise.h"
#include "aten/linalg/linalg.h"
#include "aten/reduction/reduction.h"
#include "aten/scratch.h"
#include "aten/views.h"
#include "broadcast.h"

namespace metatrace::aten {
namespace {

void requirePoints(OpCall& op, const MetaTensor& points) {
  op.require(points.rank() >= 2 && isFloating(points.dtype()), "{} is no matrix of floating points", points);
  if (!op.isNone("p")) op.require(op.symFloat("p") >= 0.0, "p must not be negative");
}

void cdist(OpCall& op) {
  const MetaTensor& a = op.tensor(0);
  const MetaTensor& b = op.tensor(1);
  requirePoints(op, a);
  requirePoints(op, b);
  op.require(a.dtype() == b.dtype(), "dtypes differ: {} and {}", a.dtype(), b.dtype());
  const int64_t mode = op.optionalInteger("compute_mode").value_or(0);
  op.require(mode >= 0 && mode <= 2, "compute_mode must be 0, 1 or 2, not {}", mode);
  op.requireEqual(a.size(-1), b.size(-1), "the numbers of coordinates");
  const Dims batch = broadcastSizes(op, batchSizes(a), batchSizes(b));
  op.returns(op.newContiguous(followedBy(batch, {a.size(-2), b.size(-2)}), a.dtype()));
}

/// `|a|^2 - 2 a.b + |b|^2` as one product of points with two more coordinates.
void euclideanSteps(OpCall& op) {
  const MetaTensor a = eager::anyLayout(op, op.tensor(0));
  const MetaTensor b = eager::anyLayout(op, op.tensor(1));
  auto squaredNorms = [&](const MetaTensor& points) {
    return eager::sum(op, op.call("aten.pow.Tensor_Scalar", {points, 2}), {-1}, true);
  };
  MetaTensor normsOfA = squaredNorms(a);
  MetaTensor onesOfA = op.call("aten.ones_like.default", {normsOfA});
  MetaTensor normsOfB = squaredNorms(b);
  MetaTensor onesOfB = op.call("aten.ones_like.default", {normsOfB});
  const MetaTensor left = op.call("aten.cat.default", {list({eager::mul(op, a, -2), normsOfA, onesOfA}), -1});
  normsOfA = onesOfA = {};
  const MetaTensor right = op.call("aten.cat.default", {list({b, onesOfB, normsOfB}), -1});
  normsOfB = onesOfB = {};
  const MetaTensor squares = op.call("aten.matmul.default", {left, op.call("aten.mT.default", {right})});
  op.returns(op.call("aten.sqrt_.default", {op.call("aten.clamp_min_.default", {squares, 0})}));
}

bool usesProduct(OpCall& op) {
  constexpr int64_t kMostForKernel = 25;
  const int64_t mode = op.optionalInteger("compute_mode").value_or(0);
  const SymBool areMany = (op.tensor(0).size(-2) > kMostForKernel) | (op.tensor(1).size(-2) > kMostForKernel);
  return op.real("p") == 2 && (mode == 1 || (mode == 0 && op.decide(areMany, "whether there are many points"))) &&
         op.decideLayout((op.tensor(0).numel() > 0) & (op.tensor(1).numel() > 0), "whether there are any coordinates");
}

/// Both sets of points are expanded to one batch, and made contiguous.
void cdistSteps(OpCall& op) {
  if (!usesProduct(op)) return;
  const Dims batch = broadcastSizes(op, batchSizes(op.tensor(0)), batchSizes(op.tensor(1)));
  auto flatBatch = [&](const MetaTensor& points) {
    const MetaTensor expanded =
        op.call("aten.expand.default", {points, followedBy(batch, {points.size(-2), points.size(-1)})});
    return eager::contiguousView(op, expanded, {product(batch), points.size(-2), points.size(-1)});
  };
  const MetaTensor a = flatBatch(op.tensor(0));
  const MetaTensor b = flatBatch(op.tensor(1));
  op.returns(
      eager::view(op, op.call("aten._euclidean_dist.default", {a, b}), followedBy(batch, {a.size(1), b.size(1)})));
}

SymInt expandedCopyBytes(OpCall& op, ArgKey operand) {
  const Dims batch = broadcastSizes(op, batchSizes(op.tensor("x1")), batchSizes(op.tensor("x2")));
  const MetaTensor& points = op.tensor(operand);
  return contiguousCopyBytes(expand(op, points, followedBy(batch, {points.size(-2), points.size(-1)})));
}

SymInt expandedPointCopies(OpCall& op) { return expandedCopyBytes(op, "x1") + expandedCopyBytes(op, "x2"); }

void cdistMemory(OpCall& op, cuda::Memory memory) {
  memory.hold(expandedCopyBytes(op, "x1"));
  memory.hold(expandedCopyBytes(op, "x2"));
  memory.result();
}

/// CUDA writes out what each of the other points adds to a point's gradient, and then sums that.
void holdContributions(OpCall& op, cuda::Memory memory, SymInt batch, SymInt others) {
  const MetaTensor& gradient = op.result();
  const cuda::Memory some = memory.where((op.symFloat("p") != 0.0) & (others > 0));
  some.hold(others * denseBytes(gradient));
  const MetaTensor contributions =
      op.newContiguous({batch, max(others, 0), gradient.size(-2) * gradient.size(-1)}, gradient.dtype());
  cuda::stageReduction(op, some, contributions, /*dims=*/0b010, itemSize(gradient.dtype()));
}

void cdistBackwardMemory(OpCall& op, cuda::Memory memory) {
  cdistMemory(op, memory);
  const MetaTensor& others = op.tensor("x2");
  holdContributions(op, memory.where(others.numel() > 0), product(batchSizes(op.result())), others.size(-2));
}

void pdistBackwardMemory(OpCall& op, cuda::Memory memory) {
  holdContributions(op, memory, 1, op.tensor("self").size(0) - 1);
}

/// The gradient of the first operand, still broadcast against the second unless there are no distances.
void cdistBackward(OpCall& op) {
  const MetaTensor& a = op.tensor("x1");
  const MetaTensor& b = op.tensor("x2");
  requirePoints(op, a);
  requirePoints(op, b);
  const Dims batch = broadcastSizes(op, batchSizes(a), batchSizes(b));
  const Dims sizes = followedBy(batch, {a.size(-2), a.size(-1)});
  const SymBool isEmpty = product(sizes) * b.size(-2) == 0;
  constexpr std::string_view kQuestion = "whether there are no distances";
  const bool isBroadcast = !op.proves(areEqual(sizes, a.sizes()));
  if (!isBroadcast && a.hasCanonicalStrides()) return op.returns(op.newContiguous(sizes, a.dtype()));
  const bool isZeros = isBroadcast ? op.decide(isEmpty, kQuestion) : op.decideLayout(isEmpty, kQuestion);
  op.returns(isZeros ? op.newLike(a) : op.newContiguous(sizes, a.dtype()));
}

void pdistBackward(OpCall& op) {
  const MetaTensor& self = op.tensor("self");
  op.require(self.rank() >= 2, "{} is no matrix", self);
  op.require(isContiguous(resolved(op, self)) & isContiguous(resolved(op, op.tensor("pdist"))),
             "the points and their distances must be contiguous");
  op.returns(op.newContiguous(self.sizes(), self.dtype()));
}

void pdist(OpCall& op) {
  const MetaTensor& self = op.tensor(0);
  requirePoints(op, self);
  op.require(self.rank() == 2, "{} must have rank 2", self);
  op.returns(op.newContiguous({floorDiv(self.size(0) * (self.size(0) - 1), 2)}, self.dtype()));
}

void pairwiseDistance(OpCall& op) {
  const MetaTensor& a = op.tensor(0);
  const MetaTensor& b = op.tensor(1);
  op.require(a.dtype() != DType::Bool && b.dtype() != DType::Bool, "bool cannot be subtracted");
  const DType dtype = resultType({&a, &b});
  const Dims sizes = broadcastSizes(op, a.sizes(), b.sizes());
  op.returns(op.newContiguous(reducedSizes(sizes, DimSet::of(op, {-1}, std::ssize(sizes)), op.flag("keepdim")),
                              isInexact(dtype) ? toReal(dtype) : defaultFloat()));
}

void pairwiseDistanceSteps(OpCall& op) {
  const auto [a, b] = eager::anyLayouts<2>(op);
  const MetaTensor differences = eager::sub(op, a, b);
  op.returns(op.call("aten.norm.ScalarOpt_dim",
                     {eager::add(op, differences, op.arg("eps")), op.arg("p"), Ints{-1}, op.arg("keepdim")}));
}

int64_t firstDimOfThree(OpCall& op, const MetaTensor& self) {
  for (int64_t dim = 0; dim < self.rank(); ++dim)
    if (op.proves(self.size(dim) == 3)) return dim;
  for (int64_t dim = 0; dim < self.rank(); ++dim)
    if (op.decide(self.size(dim) == 3, "which dimension holds the vectors")) return dim;
  op.fail("{} has no dimension of size 3", self);
}

void cross(OpCall& op) {
  const MetaTensor& a = op.tensor(0);
  const MetaTensor& b = op.tensor(1);
  op.require(a.rank() == b.rank(), "ranks differ: {} and {}", a.rank(), b.rank());
  op.require(a.dtype() == b.dtype() && a.dtype() != DType::Bool, "{} and {} have no cross product", a.dtype(),
             b.dtype());
  const int64_t dim = op.isNone("dim") ? firstDimOfThree(op, a) : op.integer("dim");
  op.require((a.size(dim) == 3) & (b.size(dim) == 3), "dimension {} must have size 3", dim);
  op.returns(op.newContiguous(broadcastSizes(op, a.sizes(), b.sizes()), a.dtype()));
}

}  // namespace

void registerDistanceRules(RuleTable& rules) {
  rules.add("aten.cdist.default", "(Tensor x1, Tensor x2, float p=2, int? compute_mode=None) -> Tensor", cdist)
      .autocast(CastPolicy::Float32)
      .steps(cdistSteps)
      .scratch(expandedPointCopies)
      .onCuda(cdistMemory);
  rules.add("aten._cdist_forward.default", "(Tensor x1, Tensor x2, float p, int? compute_mode) -> Tensor", cdist)
      .out()
      .autocast(CastPolicy::BySteps)
      .steps(cdistSteps)
      .scratch(expandedPointCopies)
      .onCuda(cdistMemory);
  rules.add("aten._euclidean_dist.default", "(Tensor x1, Tensor x2) -> Tensor", cdist)
      .out()
      .autocast(CastPolicy::BySteps)
      .steps(euclideanSteps);
  rules.add("aten.pdist.default", "(Tensor self, float p=2) -> Tensor", pdist)
      .autocast(CastPolicy::None, CastPolicy::Float32)
      .scratch(contiguousCopies({"self"}));
  rules
      .add("aten._pdist_forward.default", "(Tensor self, float p=2) -> Tensor",
           [](OpCall& op) {
             op.require(isContiguous(resolved(op, op.tensor(0))), "the input must be contiguous");
             pdist(op);
           })
      .out();
  rules
      .add("aten._cdist_backward.default",
           "(Tensor grad_output, Tensor x1, Tensor x2, float p, Tensor cdist) -> Tensor", cdistBackward)
      .out()
      .scratch(expandedPointCopies)
      .onCuda(cdistBackwardMemory);
  rules
      .add("aten._pdist_backward.default", "(Tensor grad_output, Tensor self, float p, Tensor pdist) -> Tensor",
           pdistBackward)
      .out()
      .onCuda(pdistBackwardMemory);
  rules
      .add("aten.pairwise_distance.default",
           "(Tensor x1, Tensor x2, float p=2, float eps=1e-06, bool keepdim=False) -> Tensor", pairwiseDistance)
      .autocast(CastPolicy::None, CastPolicy::BySteps)
      .steps(pairwiseDistanceSteps);
  rules.add("aten.cross.default", "(Tensor self, Tensor other, int? dim=None) -> Tensor", cross)
      .out()
      .autocast(CastPolicy::None, CastPolicy::Widest);
  rules.add("aten.linalg_cross.default", "(Tensor self, Tensor other, *, int dim=-1) -> Tensor", cross).out();
}

}  // namespace metatrace::aten
