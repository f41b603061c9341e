// The dropouts. One that drops nothing returns its input.

#include "aten/pointwise/law.h"
#include "aten/pointwise/pointwise.h"

namespace metatrace::aten {
namespace {

/// A feature dropout draws one number for each sample and channel, and the others one for each element.
enum class Noise : uint8_t { PerElement, PerChannel };

bool drops(OpCall& op) {
  const SymFloat p = op.symFloat(1);
  op.require((p >= 0.0) & (p <= 1.0), "the probability {} is outside [0, 1]", p);
  return op.flag(2) && op.decideLayout(p != 0.0, "whether dropout copies") &&
         op.decideLayout(op.tensor(0).numel() != 0, "whether dropout copies");
}

/// What eager multiplies the input by.
MetaTensor noiseFor(OpCall& op, const MetaTensor& input, Noise noise) {
  if (op.decideLayout(op.symFloat(1) == 1.0, "whether dropout drops all")) return op.newContiguous({}, input.dtype());
  requireKind(op, input.dtype(), kInexact);
  if (noise == Noise::PerElement) return op.newLike(input);
  op.require(input.rank() >= 2, "the input must have at least 2 dimensions, not {}", input.rank());
  Dims sizes(input.rank(), 1);
  sizes[0] = input.size(0);
  sizes[1] = input.size(1);
  return op.newContiguous(sizes, input.dtype());
}

template <Noise noise>
void dropout(OpCall& op) {
  const MetaTensor& input = op.tensor(0);
  if (!drops(op)) return op.returns(input);
  const MetaTensor factor = noiseFor(op, input, noise);
  op.returns(pointwise(op, {}, {Arg(&input), Arg(&factor)}));
}

template <Noise noise>
void dropoutInPlace(OpCall& op) {
  const MetaTensor& self = op.tensor(0);
  if (!drops(op)) {
    op.writesNothing();
    return op.returns(self);
  }
  noiseFor(op, self, noise);
  op.returns(op.writeInPlace(self, self));
}

void nativeDropout(OpCall& op) {
  const MetaTensor& input = op.tensor(0);
  if (op.device().isCpu() && op.decide(input.numel() == 0, "whether the input is empty, which sets the mask's dtype"))
    return op.returns(input, op.newLike(input));
  if (op.isNone(2) || op.flag(2)) {
    const SymFloat p = op.symFloat(1);
    op.require((p >= 0.0) & (p <= 1.0), "the probability {} is outside [0, 1]", p);
    requireKind(op, input.dtype(), kInexact);
  }
  op.returns(op.newLike(input), op.newLike(input, DType::Bool));
}

void nativeDropoutBackward(OpCall& op) {
  const MetaTensor& grad = op.tensor(0);
  if (op.device().isCuda()) return op.returns(op.newLike(grad));
  const MetaTensor masked = pointwise(op, {}, {op.arg(0), op.arg(1)});
  op.returns(pointwise(op, {}, {Arg(&masked), Arg(op.symFloat(2))}));
}

template <Noise noise>
void addDropout(RuleTable& rules, const std::string& name) {
  rules.add(ruleName(name), "(Tensor input, float p, bool train) -> Tensor", dropout<noise>)
      .effects({.isRandom = true, .onlyIf = "train"});
  rules.add(ruleName(name + "_"), "(Tensor(a!) self, float p, bool train) -> Tensor(a!)", dropoutInPlace<noise>)
      .effects({.isRandom = true, .onlyIf = "train"});
}

}  // namespace

void registerDropoutRules(RuleTable& rules) {
  for (const char* name : {"dropout", "alpha_dropout"}) addDropout<Noise::PerElement>(rules, name);
  for (const char* name : {"feature_dropout", "feature_alpha_dropout"}) addDropout<Noise::PerChannel>(rules, name);
  rules.add("aten.native_dropout.default", "(Tensor input, float p, bool? train) -> (Tensor, Tensor)", nativeDropout)
      .effects({.isRandom = true, .onlyIf = "train"});
  rules.add("aten.native_dropout_backward.default", "(Tensor grad_output, Tensor mask, float scale) -> Tensor",
            nativeDropoutBackward);
}

}  // namespace metatrace::aten
