// Losses that eager composes from pointwise operators. Each rule takes the same steps, for their dtypes and layouts.

#include "aten/elementwise.h"
#include "aten/reduction/reduction.h"
#include "broadcast.h"

namespace metatrace::aten {
namespace {

/// One arithmetic step. A loss that is reduced has no layout, so none is chosen on the way.
MetaTensor combine(OpCall& op, const MetaTensor& a, const MetaTensor& b) {
  const DType dtype = resultType({&a, &b});
  if (reducesLoss(op)) return op.newContiguous(broadcastSizes(op, a.sizes(), b.sizes()), dtype);
  return elementwise(op, {&a, &b}, dtype, dtype);
}

MetaTensor mapped(OpCall& op, const MetaTensor& self) {
  return reducesLoss(op) ? self : elementwise(op, {&self}, self.dtype());
}

/// A step whose other operand is a number.
MetaTensor withNumber(OpCall& op, const MetaTensor& self) {
  return combine(op, self, op.newContiguous({}, self.dtype()));
}

const MetaTensor& floatingOperand(OpCall& op, size_t position) {
  if (!isFloating(op.tensor(position).dtype())) op.unsupported("this loss is modelled only for floating inputs");
  return op.tensor(position);
}

void returnLoss(OpCall& op, const MetaTensor& loss) {
  op.returns(reducesLoss(op) ? op.newContiguous({}, loss.dtype()) : loss);
}

void klDiv(OpCall& op) {
  const MetaTensor& input = floatingOperand(op, 0);
  const MetaTensor& target = floatingOperand(op, 1);
  returnLoss(op, combine(op, mapped(op, target), combine(op, target, input)));
}

void marginRankingLoss(OpCall& op) {
  const MetaTensor& a = floatingOperand(op, 0);
  const MetaTensor& b = floatingOperand(op, 1);
  const MetaTensor& target = op.tensor(2);
  op.require(a.rank() == b.rank() && a.rank() == target.rank(), "the inputs and the target must have one rank");
  returnLoss(op, mapped(op, combine(op, mapped(op, target), combine(op, a, b))));
}

/// The distances between vectors along the last dimension.
MetaTensor distances(OpCall& op, const MetaTensor& a, const MetaTensor& b) {
  op.require(a.rank() == b.rank(), "ranks differ: {} and {}", a.rank(), b.rank());
  Dims sizes = broadcastSizes(op, a.sizes(), b.sizes());
  if (!sizes.empty()) sizes.pop_back();
  return op.newContiguous(sizes, resultType({&a, &b}));
}

void tripletMarginLoss(OpCall& op) {
  const MetaTensor& anchor = floatingOperand(op, 0);
  returnLoss(op,
             combine(op, distances(op, anchor, floatingOperand(op, 1)), distances(op, anchor, floatingOperand(op, 2))));
}

void cosineEmbeddingLoss(OpCall& op) {
  const MetaTensor& target = op.tensor(2);
  op.require(target.rank() <= 1 && op.tensor(0).rank() == target.rank() + 1,
             "the target must have one label for each vector");
  const MetaTensor cosines = distances(op, floatingOperand(op, 0), floatingOperand(op, 1));
  returnLoss(op, op.newContiguous(broadcastSizes(op, cosines.sizes(), target.sizes()), cosines.dtype()));
}

/// The sum of two `where`s, each of which picks between a function of the input and contiguous zeros.
void hingeEmbeddingLoss(OpCall& op) {
  const MetaTensor& self = floatingOperand(op, 0);
  const MetaTensor& target = op.tensor(1);
  if (reducesLoss(op))
    return returnLoss(op, op.newContiguous(broadcastSizes(op, self.sizes(), target.sizes()), self.dtype()));
  const MetaTensor zeros = op.newContiguous(self.sizes(), self.dtype());
  const MetaTensor condition = withNumber(op, target);
  const MetaTensor margin = withNumber(op, self);
  op.returns(combine(op, elementwise(op, {&condition, &margin, &zeros}, self.dtype()),
                     elementwise(op, {&condition, &self, &zeros}, self.dtype())));
}

void poissonNllLoss(OpCall& op) {
  const MetaTensor& input = floatingOperand(op, 0);
  const MetaTensor& target = op.tensor(1);
  returnLoss(op, op.flag("log_input") ? combine(op, mapped(op, input), combine(op, target, input))
                                      : combine(op, input, combine(op, target, withNumber(op, input))));
}

/// Eager negates the input, and does the rest in place.
void softMarginLoss(OpCall& op) {
  const MetaTensor& self = floatingOperand(op, 0);
  op.require(broadcastsTo(op.tensor(1).sizes(), self.sizes()), "{} does not broadcast to {}", op.tensor(1), self);
  returnLoss(op, mapped(op, self));
}

void softMarginLossBackward(OpCall& op) {
  const MetaTensor& self = floatingOperand(op, 1);
  const MetaTensor& target = op.tensor(2);
  const MetaTensor negated = elementwise(op, {&target}, target.dtype());
  const MetaTensor scale = elementwise(op, {&negated, &self}, self.dtype(), self.dtype());
  op.require(broadcastsTo(op.tensor(0).sizes(), scale.sizes()), "{} is no gradient for {}", op.tensor(0), scale);
  op.returns(elementwise(op, {&target, &scale}, self.dtype(), self.dtype()));
}

}  // namespace

void registerCompositeLossRules(RuleTable& rules) {
  rules.add("aten.kl_div.default",
            "(Tensor self, Tensor target, int reduction=Mean, *, bool log_target=False) -> Tensor", klDiv);
  constexpr std::string_view kOfPairs =
      "(Tensor input1, Tensor input2, Tensor target, float margin=0.0, int reduction=Mean) -> Tensor";
  rules.add("aten.margin_ranking_loss.default", kOfPairs, marginRankingLoss);
  rules.add("aten.cosine_embedding_loss.default", kOfPairs, cosineEmbeddingLoss);
  rules.add("aten.triplet_margin_loss.default",
            "(Tensor anchor, Tensor positive, Tensor negative, float margin=1.0, float p=2, float eps=1e-06, "
            "bool swap=False, int reduction=Mean) -> Tensor",
            tripletMarginLoss);
  rules.add("aten.hinge_embedding_loss.default",
            "(Tensor self, Tensor target, float margin=1.0, int reduction=Mean) -> Tensor", hingeEmbeddingLoss);
  rules.add("aten.poisson_nll_loss.default",
            "(Tensor input, Tensor target, bool log_input, bool full, float eps, int reduction) -> Tensor",
            poissonNllLoss);
  rules.add("aten.soft_margin_loss.default", "(Tensor self, Tensor target, int reduction=Mean) -> Tensor",
            softMarginLoss);
  rules.add("aten.soft_margin_loss_backward.default",
            "(Tensor grad_output, Tensor self, Tensor target, int reduction) -> Tensor", softMarginLossBackward);
}

}  // namespace metatrace::aten
