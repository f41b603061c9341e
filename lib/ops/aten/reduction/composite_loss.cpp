// Losses that eager composes from pointwise operators. Each rule takes the same steps, for their dtypes and layouts.

#include "aten/elementwise.h"
#include "aten/reduction/reduction.h"
#include "aten/steps.h"

#include <cmath>

namespace metatrace::aten {
namespace {

Steps lossSteps(OpCall& op) { return Steps(op, /*choosesLayouts=*/!reducesLoss(op)); }

void klDiv(OpCall& op) {
  const MetaTensor& input = op.tensor(0);
  const MetaTensor& target = op.tensor(1);
  op.require(isFloating(input.dtype()) && isFloating(target.dtype()), "the input and the target must be floating");
  const Steps steps = lossSteps(op);
  op.returns(reducedLoss(op, steps.combine(steps.function(target), steps.combine(target, input))));
}

void marginRankingLoss(OpCall& op) {
  const Steps steps = lossSteps(op);
  const MetaTensor ranking = steps.combine(steps.negate(op.tensor(2)), steps.subtract(op.tensor(0), op.tensor(1)));
  requireOrdered(op, ranking);
  op.returns(reducedLoss(op, steps.combine(ranking, steps.number())));
}

/// Stands for the sums or norms of `terms` along their last dimension.
MetaTensor alongLast(OpCall& op, const MetaTensor& terms, DType dtype) {
  Dims sizes = terms.sizes();
  if (!sizes.empty()) sizes.pop_back();
  return op.newContiguous(sizes, dtype);
}

void tripletMarginLoss(OpCall& op) {
  const Steps steps(op, /*choosesLayouts=*/false);
  auto distances = [&](const MetaTensor& a, const MetaTensor& b) {
    op.require(a.rank() == b.rank(), "ranks differ: {} and {}", a.rank(), b.rank());
    const MetaTensor differences = steps.subtract(a, b);
    if (differences.rank() > 0 && (op.real("p") < 0 || std::isinf(op.real("p"))))
      op.require(differences.size(-1) != 0, "a norm of this order needs elements");
    return alongLast(op, differences, toReal(inexactType(differences.dtype())));
  };
  MetaTensor negative = distances(op.tensor(0), op.tensor(2));
  if (op.flag("swap")) negative = steps.combine(negative, distances(op.tensor(1), op.tensor(2)));
  op.returns(reducedLoss(op, steps.combine(distances(op.tensor(0), op.tensor(1)), negative)));
}

void cosineEmbeddingLoss(OpCall& op) {
  const MetaTensor& a = op.tensor(0);
  const MetaTensor& b = op.tensor(1);
  const MetaTensor& target = op.tensor(2);
  op.require(target.rank() <= 1 && a.rank() == target.rank() + 1 && b.rank() == a.rank(),
             "the target must have one label for each vector");
  const Steps steps(op, /*choosesLayouts=*/false);
  const DType dtype = promoteTypes(inexactType(a.dtype()), inexactType(b.dtype()));
  const MetaTensor cosines = alongLast(op, steps.combine(a, b), dtype);
  requireOrdered(op, cosines);
  op.returns(reducedLoss(op, steps.map({&cosines, &target}, dtype)));
}

/// The sum of two `where`s, each of which picks between a function of the input and contiguous zeros.
void hingeEmbeddingLoss(OpCall& op) {
  const MetaTensor& self = op.tensor(0);
  const DType dtype = self.dtype();
  op.require(isFloating(dtype) || isInteger(dtype), "the input must hold real numbers, not {}", dtype);
  const Steps steps = lossSteps(op);
  const MetaTensor zeros = op.newContiguous(self.sizes(), dtype);
  const MetaTensor condition = steps.combine(op.tensor(1), steps.number(DType::Int64));
  const MetaTensor margin = reducesLoss(op) ? zeros : op.newLike(self);
  op.returns(reducedLoss(op, steps.combine(steps.map({&condition, &margin, &zeros}, dtype),
                                           steps.map({&condition, &self, &zeros}, dtype))));
}

void poissonNllLoss(OpCall& op) {
  const MetaTensor& input = op.tensor(0);
  const MetaTensor& target = op.tensor(1);
  const Steps steps = lossSteps(op);
  const MetaTensor loss =
      op.flag("log_input")
          ? steps.subtract(steps.function(input), steps.combine(target, input))
          : steps.subtract(input, steps.combine(target, steps.function(steps.combine(input, steps.number()))));
  if (op.flag("full"))
    op.require(target.dtype() != DType::Bool && !isComplex(target.dtype()), "Stirling's term is not defined for {}",
               target.dtype());
  op.returns(reducedLoss(op, loss));
}

/// Eager negates the input, and does the rest in place.
void softMarginLoss(OpCall& op) {
  const MetaTensor& self = op.tensor(0);
  requireInexact(op, self.dtype());
  const Steps steps = lossSteps(op);
  steps.requireUpdate(self, op.tensor(1));
  op.returns(reducedLoss(op, steps.negate(self)));
}

void softMarginLossBackward(OpCall& op) {
  const MetaTensor& self = op.tensor(1);
  const MetaTensor& target = op.tensor(2);
  const Steps steps(op);
  const MetaTensor scale = steps.function(steps.combine(steps.negate(target), self));
  const MetaTensor result = elementwise(op, {&target, &scale}, self.dtype(), resultType({&target, &scale}));
  steps.requireUpdate(result, scale);
  steps.requireUpdate(result, op.tensor(0));
  op.returns(result);
}

}  // namespace

void registerCompositeLossRules(RuleTable& rules) {
  rules
      .add("aten.kl_div.default",
           "(Tensor self, Tensor target, int reduction=Mean, *, bool log_target=False) -> Tensor", klDiv)
      .autocast(CastPolicy::Float32);
  constexpr std::string_view kOfPairs =
      "(Tensor input1, Tensor input2, Tensor target, float margin=0.0, int reduction=Mean) -> Tensor";
  rules.add("aten.margin_ranking_loss.default", kOfPairs, marginRankingLoss).autocast(CastPolicy::Float32);
  rules.add("aten.cosine_embedding_loss.default", kOfPairs, cosineEmbeddingLoss).autocast(CastPolicy::Float32);
  rules
      .add("aten.triplet_margin_loss.default",
           "(Tensor anchor, Tensor positive, Tensor negative, float margin=1.0, float p=2, float eps=1e-06, "
           "bool swap=False, int reduction=Mean) -> Tensor",
           tripletMarginLoss)
      .autocast(CastPolicy::Float32);
  rules
      .add("aten.hinge_embedding_loss.default",
           "(Tensor self, Tensor target, float margin=1.0, int reduction=Mean) -> Tensor", hingeEmbeddingLoss)
      .autocast(CastPolicy::Float32);
  rules
      .add("aten.poisson_nll_loss.default",
           "(Tensor input, Tensor target, bool log_input, bool full, float eps, int reduction) -> Tensor",
           poissonNllLoss)
      .autocast(CastPolicy::Float32);
  rules
      .add("aten.soft_margin_loss.default", "(Tensor self, Tensor target, int reduction=Mean) -> Tensor",
           softMarginLoss)
      .autocast(CastPolicy::Float32);
  rules.add("aten.soft_margin_loss_backward.default",
            "(Tensor grad_output, Tensor self, Tensor target, int reduction) -> Tensor", softMarginLossBackward);
}

}  // namespace metatrace::aten
