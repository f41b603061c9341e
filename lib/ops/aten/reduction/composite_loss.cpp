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
}

}  // namespace metatrace::aten
