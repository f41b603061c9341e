// Powers and exponentials of matrices, and matrices of powers.

#include "aten/cuda/kernel_memory.h"
#include "aten/elementwise.h"
#include "aten/linalg/linalg.h"
#include "aten/matmul/matmul.h"
#include "aten/reduction/reduction.h"
#include "aten/scratch.h"
#include "aten/views.h"
#include "broadcast.h"
#include "flops.h"
#include "unknown_count.h"

#include <bit>

namespace metatrace::aten {
namespace {

void matrixPower(OpCall& op) {
  const MetaTensor& self = op.tensor(0);
  requireSquare(op, self);
  const int64_t exponent = op.integer("n");
  if (exponent < 0) {
    requireLapackType(op, self);
    requireFactorizable(op, self);
  }
  // Only a copy casts. Repeated squaring ends in one, but the inverse and any other product are written directly.
  const uint64_t magnitude = exponent < 0 ? -static_cast<uint64_t>(exponent) : exponent;
  const bool isCopied = exponent == 0 || exponent == 1 || (magnitude > 2 && std::has_single_bit(magnitude));
  if (op.destination() && !isCopied) requireSameDType(op, self, *op.destination());
  requireUnexpanded(op, 0, self.sizes(), isCopied || exponent == -1 || self.rank() != 3);  // `bmm` does not look.
  op.returns(exponent == -1 ? newColumnMajor(op, self.sizes(), self.dtype())
                            : op.newContiguous(self.sizes(), self.dtype()));
}

/// Repeated squaring.
void matrixPowerSteps(OpCall& op) {
  const int64_t exponent = op.integer("n");
  if (exponent == 0 || exponent == 1) return;
  requireSquare(op, op.tensor(0));
  auto multiply = [&](const MetaTensor& a, const MetaTensor& b) { return op.call("aten.matmul.default", {a, b}); };
  const MetaTensor base = exponent < 0 ? op.call("aten.linalg_inv.default", {op.tensor(0)}) : op.tensor(0);
  MetaTensor square = base;
  MetaTensor result;
  for (uint64_t rest = exponent < 0 ? -static_cast<uint64_t>(exponent) : exponent; rest > 0; rest /= 2) {
    if (rest % 2 == 1) result = result ? multiply(result, square) : square;
    if (rest > 1) square = multiply(square, square);
  }
  op.returns(result);
}

/// Matrices of one element go to the pointwise `exp`. The others are viewed as one flat batch.
void matrixExp(OpCall& op) {
  const MetaTensor self = resolved(op, op.tensor(0));
  requireSquare(op, self);
  requireInexact(op, self.dtype());
  if (!self.hasCanonicalStrides() && !op.device().isMeta()) {
    constexpr std::string_view kQuestion = "whether the matrices are numbers";
    const SymInt side = self.size(-1);
    if (self.rank() > 3 ? op.decide(side <= 1, kQuestion) : op.decideLayout(side <= 1, kQuestion))
      return op.returns(elementwise(op, {&self}, self.dtype()));
    if (self.rank() > 3) view(op, self, {product(batchSizes(self)), side, side});
  }
  op.returns(op.newContiguous(self.sizes(), self.dtype()));
}

/// The upper right block of the exponential of a matrix with twice the side.
void matrixExpBackward(OpCall& op) {
  const MetaTensor& self = op.tensor("self");
  const MetaTensor& grad = op.tensor("grad");
  requireSquare(op, self);
  requireInexact(op, grad.dtype());
  op.require(broadcastsTo(grad.sizes(), self.sizes()), "{} does not broadcast to {}", grad, self);
  const SymInt side = self.size(-1);
  const MetaTensor blocks = newPerMatrix(op, self, grad.dtype(), {2 * side, 2 * side});
  op.returns(blocks.view(self.sizes(), blocks.strides(), side));
}

void hermitianRoot(OpCall& op) {
  const MetaTensor& self = squareMatrices(op);
  requireLapackType(op, self);
  op.returns(op.newContiguous(self.sizes(), self.dtype()));
}

void linalgVander(OpCall& op) {
  const MetaTensor& x = op.tensor(0);
  op.require(isInteger(x.dtype()) || (isInexact(x.dtype()) && !isReducedFloating(toReal(x.dtype()))),
             "the points cannot be {}", x.dtype());
  const Dims points = x.rank() == 0 ? Dims{1} : x.sizes();
  const SymInt count = op.optionalSymInt("N").value_or(points.back());
  op.require(count > 1, "there must be at least 2 columns, not {}", count);
  op.returns(op.newContiguous(followedBy(points, {count}), accumulatedType(op, x)));
}

void vander(OpCall& op) {
  const MetaTensor& x = op.tensor(0);
  requireRank(op, x, 1);
  op.returns(op.newContiguous({x.size(0), op.optionalSymInt("N").value_or(x.size(0))}, accumulatedType(op, x)));
}

/// The powers are the running products of a copy of all columns but the first. Falling ones are then flipped.
void vanderMemory(OpCall& op, cuda::Memory memory) {
  const MetaTensor& result = op.result();
  const bool isFlipped = !op.flag("increasing");
  if (isFlipped) memory.hold(denseBytes(result));
  {
    const SymInt bytes = packedBytes(result.size(0) * max(result.size(1) - 1, 0), result.dtype());
    const cuda::Memory::Block productsAndCopy[] = {memory.take(bytes), memory.where(result.size(0) > 1).take(bytes)};
  }
  if (isFlipped) memory.result();
}

/// The running products of a copy of the expanded input are joined to a column of ones.
void linalgVanderMemory(OpCall& op, cuda::Memory memory) {
  const MetaTensor& result = op.result();
  const SymInt column = denseBytes(op.tensor(0), result.dtype());
  memory.hold(column * (result.size(-1) - 1));
  memory.where(result.size(-1) > 2).borrow(column * (result.size(-1) - 1));
  memory.hold(column);
  memory.result();
}

}  // namespace

void registerPowerRules(RuleTable& rules) {
  for (const std::string_view name : {"aten.linalg_matrix_power.default", "aten.matrix_power.default"})
    rules.add(name, "(Tensor self, int n) -> Tensor", matrixPower)
        .out("out", {.casts = true, .resizesContiguous = true, .allowsExpanded = true})
        .autocast(CastPolicy::BySteps)
        .steps(matrixPowerSteps);
  const CountFunction exponentialFlops = notCounted("the norm of a matrix says how many products it takes");
  rules.add("aten.linalg_matrix_exp.default", "(Tensor self) -> Tensor", matrixExp)
      .out("out", {.resizesContiguous = true})
      .autocast(CastPolicy::Unknown)
      .cost(exponentialFlops)
      .scratch(notCounted("the powers in its series are not modelled"));
  rules.add("aten.matrix_exp.default", "(Tensor self) -> Tensor", matrixExp)
      .autocast(CastPolicy::Unknown)
      .cost(exponentialFlops)
      .scratch(notCounted("the powers in its series are not modelled"));
  rules.add("aten.matrix_exp_backward.default", "(Tensor self, Tensor grad) -> Tensor", matrixExpBackward)
      .cost(exponentialFlops)
      .scratch(notCounted("the powers in its series are not modelled"));
  rules.add("aten.linalg_matrix_sqrth.default", "(Tensor self) -> Tensor", hermitianRoot)
      .out()
      .scratch(factorizationWorkspace)
      .autocast(CastPolicy::Float32);
  rules.add("aten.linalg_vander.default", "(Tensor x, *, SymInt? N=None) -> Tensor", linalgVander)
      .autocast(CastPolicy::None, CastPolicy::WidensInside)
      .scratch([](OpCall& op) { return denseBytes(op.result()); })
      .onCuda(linalgVanderMemory);
  rules.add("aten.vander.default", "(Tensor x, int? N=None, bool increasing=False) -> Tensor", vander)
      .onCuda(vanderMemory);
}

}  // namespace metatrace::aten
