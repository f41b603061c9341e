// Losses that eager composes from pointwise operators. Most rules are those very steps.

#include "aten/cuda/kernel_memory.h"
#include "aten/eager.h"
#include "aten/elementwise.h"
#include "aten/reduction/reduction.h"
#include "aten/scratch.h"

#include <cmath>
#include <numbers>

namespace metatrace::aten {
namespace {

/// A reduced loss has no layout, so none is guarded on the way to it.
template <size_t N>
std::array<MetaTensor, N> lossOperands(OpCall& op) {
  if (reducesLoss(op)) return eager::anyLayouts<N>(op);
  std::array<MetaTensor, N> operands;
  for (size_t i = 0; i < N; ++i) operands[i] = op.tensor(i);
  return operands;
}

MetaTensor clampedAtZero(OpCall& op, const MetaTensor& self) { return op.call("aten.clamp_min_.default", {self, 0}); }

MetaTensor zeroLike(OpCall& op, const MetaTensor& self) { return op.call("aten.new_zeros.default", {self, Dims{}}); }

void klDiv(OpCall& op) {
  const auto [input, target] = lossOperands<2>(op);
  op.require(isFloating(input.dtype()) && isFloating(target.dtype()), "the input and the target must be floating");
  const MetaTensor losses =
      op.flag("log_target")
          ? eager::mul(op, op.call("aten.exp.default", {target}), eager::sub(op, target, input))
          : eager::sub(op, op.call("aten.xlogy.Tensor", {target, target}), eager::mul(op, target, input));
  op.returns(reducedLoss(op, losses));
}

void marginRankingLoss(OpCall& op) {
  const auto [first, second, target] = lossOperands<3>(op);
  const MetaTensor losses =
      eager::add(op, eager::mul(op, eager::neg(op, target), eager::sub(op, first, second)), op.arg("margin"));
  op.returns(reducedLoss(op, clampedAtZero(op, losses)));
}

void tripletMarginLoss(OpCall& op) {
  auto distances = [&](const MetaTensor& a, const MetaTensor& b) {
    op.require(a.rank() == b.rank(), "ranks differ: {} and {}", a.rank(), b.rank());
    if (a.rank() > 0 && (op.real("p") < 0 || std::isinf(op.real("p"))))
      op.require((a.size(-1) != 0) & (b.size(-1) != 0), "a norm of this order needs elements");
    return op.call("aten.pairwise_distance.default", {a, b, op.arg("p"), op.arg("eps")});
  };
  const MetaTensor positive = distances(op.tensor(0), op.tensor(1));
  MetaTensor negative = distances(op.tensor(0), op.tensor(2));
  if (op.flag("swap")) negative = op.call("aten.minimum.default", {negative, distances(op.tensor(1), op.tensor(2))});
  const MetaTensor losses =
      op.call("aten.clamp_min.default", {eager::sub(op, eager::add(op, positive, op.arg("margin")), negative), 0});
  op.returns(reducedLoss(op, losses));
}

void cosineEmbeddingLoss(OpCall& op) {
  const auto [a, b] = eager::anyLayouts<2>(op);
  const MetaTensor target = eager::anyLayout(op, op.tensor(2));
  op.require(target.rank() <= 1 && op.tensor(0).rank() == target.rank() + 1 && op.tensor(1).rank() == target.rank() + 1,
             "the target must have one label for each vector");
  constexpr double kEpsilon = 1e-12;
  auto squaresOf = [&](const MetaTensor& x) {
    return eager::add(op, eager::sum(op, eager::mul(op, x, x), {-1}), kEpsilon);
  };
  const MetaTensor products = eager::sum(op, eager::mul(op, a, b), {-1});
  const MetaTensor squaresOfA = squaresOf(a);
  const MetaTensor squaresOfB = squaresOf(b);
  const MetaTensor norms = op.call("aten.sqrt_.default", {eager::mul(op, squaresOfA, squaresOfB)});
  const MetaTensor cosines = eager::div(op, products, norms);
  const MetaTensor zero = zeroLike(op, cosines);
  auto labelled = [&](int64_t label, const MetaTensor& losses) {
    return op.call("aten.where.self", {op.call("aten.eq.Scalar", {target, label}), losses, zero});
  };
  const MetaTensor distances = op.call("aten.rsub.Scalar", {cosines, 1});
  const MetaTensor excesses = clampedAtZero(op, eager::sub(op, cosines, op.arg("margin")));
  const MetaTensor alike = labelled(1, distances);
  const MetaTensor unlike = labelled(-1, excesses);
  op.returns(reducedLoss(op, eager::add(op, alike, unlike)));
}

void hingeEmbeddingLoss(OpCall& op) {
  const std::array<MetaTensor, 2> operands = lossOperands<2>(op);
  const MetaTensor& self = operands[0];
  op.require(isFloating(self.dtype()) || isInteger(self.dtype()), "the input must hold real numbers, not {}",
             self.dtype());
  const MetaTensor zero = zeroLike(op, self);
  const MetaTensor margins = op.call("aten.empty_like.default", {self});
  clampedAtZero(op, op.call("aten.sub_.Tensor", {op.call("aten.fill_.Scalar", {margins, op.arg("margin")}), self}));
  auto unless = [&](int64_t label, const MetaTensor& losses) {
    return op.call("aten.where.self", {op.call("aten.ne.Scalar", {operands[1], label}), losses, zero});
  };
  const MetaTensor unlike = unless(1, margins);
  const MetaTensor alike = unless(-1, self);
  op.returns(reducedLoss(op, eager::add(op, unlike, alike)));
}

void poissonNllLoss(OpCall& op) {
  const auto [input, target] = lossOperands<2>(op);
  auto log = [&](const MetaTensor& self) { return op.call("aten.log.default", {self}); };
  const MetaTensor losses =
      op.flag("log_input") ? eager::sub(op, op.call("aten.exp.default", {input}), eager::mul(op, target, input))
                           : eager::sub(op, input, eager::mul(op, target, log(eager::add(op, input, op.arg("eps")))));
  if (op.flag("full")) {
    const MetaTensor counts = eager::anyLayout(op, target);
    const MetaTensor stirling = eager::add(op, eager::sub(op, eager::mul(op, counts, log(counts)), counts),
                                           eager::mul(op, log(eager::mul(op, counts, 2 * std::numbers::pi)), 0.5));
    op.call("aten.add_.Tensor",
            {losses, op.call("aten.masked_fill.Scalar", {stirling, op.call("aten.le.Scalar", {counts, 1}), 0})});
  }
  op.returns(reducedLoss(op, losses));
}

/// Eager negates the input, and does the rest in place.
void softMarginLoss(OpCall& op) {
  const MetaTensor& self = op.tensor(0);
  requireInexact(op, self.dtype());
  const MetaTensor losses = eager::neg(op, reducesLoss(op) ? eager::anyLayout(op, self) : self);
  op.call("aten.log1p_.default", {op.call("aten.exp_.default", {op.call("aten.mul_.Tensor", {losses, op.tensor(1)})})});
  const MetaTensor reduced = reducedLoss(op, losses);
  // The reduced loss is copied to the storage of all the losses.
  const bool keepsStorage = op.device().isCuda() && reducesLoss(op) && op.proves(losses.numel() > 0);
  op.returns(keepsStorage ? op.call("aten.as_strided.default", {losses, Ints{}, Ints{}}) : reduced);
}

/// Eager writes the product of the target and the scale into a tensor of the input's dtype, and goes on in place.
void softMarginLossBackward(OpCall& op) {
  const MetaTensor& self = op.tensor(1);
  const MetaTensor& target = op.tensor(2);
  const MetaTensor scale = op.call("aten.exp.default", {eager::mul(op, eager::neg(op, target), self)});
  const MetaTensor result = elementwise(op, {&target, &scale}, self.dtype(), resultType({&target, &scale}));
  op.returns(op.call("aten.mul_.Tensor", {op.call("aten.div_.Tensor", {result, scale}), op.tensor(0)}));
}

SymInt softMarginBackwardScratch(OpCall& op) { return 2 * denseBytes(op.result()); }

void softMarginBackwardMemory(OpCall& op, cuda::Memory memory) {
  if (op.tensor("target").dtype() != op.result().dtype()) op.unsupported("its promoted temporaries are not modelled");
  {
    const cuda::Memory::Block exponent[] = {memory.take(denseBytes(op.tensor("target"))),
                                            memory.take(denseBytes(op.result()))};
    memory.hold(denseBytes(op.result()));
  }
  memory.result();
}

}  // namespace

void registerCompositeLossRules(RuleTable& rules) {
  rules
      .add("aten.kl_div.default",
           "(Tensor self, Tensor target, int reduction=Mean, *, bool log_target=False) -> Tensor", klDiv)
      .autocast(CastPolicy::Float32)
      .composite();
  constexpr std::string_view kOfPairs =
      "(Tensor input1, Tensor input2, Tensor target, float margin=0.0, int reduction=Mean) -> Tensor";
  rules.add("aten.margin_ranking_loss.default", kOfPairs, marginRankingLoss).autocast(CastPolicy::Float32).composite();
  rules.add("aten.cosine_embedding_loss.default", kOfPairs, cosineEmbeddingLoss)
      .autocast(CastPolicy::Float32)
      .composite();
  rules
      .add("aten.triplet_margin_loss.default",
           "(Tensor anchor, Tensor positive, Tensor negative, float margin=1.0, float p=2, float eps=1e-06, "
           "bool swap=False, int reduction=Mean) -> Tensor",
           tripletMarginLoss)
      .autocast(CastPolicy::Float32)
      .composite();
  rules
      .add("aten.hinge_embedding_loss.default",
           "(Tensor self, Tensor target, float margin=1.0, int reduction=Mean) -> Tensor", hingeEmbeddingLoss)
      .autocast(CastPolicy::Float32)
      .composite();
  rules
      .add("aten.poisson_nll_loss.default",
           "(Tensor input, Tensor target, bool log_input, bool full, float eps, int reduction) -> Tensor",
           poissonNllLoss)
      .autocast(CastPolicy::Float32)
      .composite();
  rules
      .add("aten.soft_margin_loss.default", "(Tensor self, Tensor target, int reduction=Mean) -> Tensor",
           softMarginLoss)
      .autocast(CastPolicy::Float32)
      .composite();
  rules
      .add("aten.soft_margin_loss_backward.default",
           "(Tensor grad_output, Tensor self, Tensor target, int reduction) -> Tensor", softMarginLossBackward)
      .scratch(softMarginBackwardScratch)
      .onCuda(softMarginBackwardMemory);
}

}  // namespace metatrace::aten
