// Sums, products, quotients and powers.

#include "aten/cuda/kernel_memory.h"
#include "aten/elementwise.h"
#include "aten/pointwise/law.h"
#include "aten/pointwise/pointwise.h"
#include "aten/scratch.h"
#include "aten/views.h"
#include "metatrace/tensor/contents.h"

namespace metatrace::aten {
namespace {

constexpr size_t kAlpha = 2;

void checkAlpha(OpCall& op, DType dtype) {
  const Arg::Kind kind = op.arg(kAlpha).kind();
  if (kind == Arg::Kind::Int) return;
  op.require(kind != Arg::Kind::Bool || dtype == DType::Bool, "a boolean alpha needs a boolean result, not {}", dtype);
  op.require(kind != Arg::Kind::Float || isInexact(dtype), "a float alpha cannot scale {}", dtype);
  op.require(kind != Arg::Kind::Complex || isComplex(dtype), "a complex alpha cannot scale {}", dtype);
}

void checkSubtraction(OpCall& op, DType dtype) {
  op.require(op.arg(0).elementType() != DType::Bool && op.arg(1).elementType() != DType::Bool,
             "booleans cannot be subtracted");
  checkAlpha(op, dtype);
}

Folded foldSum(const Elements& x) {
  const SymInt alpha = x.op.symInt(kAlpha);
  return x.dtype != DType::Bool || alpha.isSameAs(1) ? Folded(x[0] + alpha * x[1]) : std::nullopt;
}
Folded foldDifference(const Elements& x) { return x[0] - x.op.symInt(kAlpha) * x[1]; }
template <class Input>
Folded foldProduct(const Input& x) {
  return x[0] * x[1];
}
Folded foldFloorDiv(const Elements& x) { return x.op.proves(x[1] != 0) ? Folded(floorDiv(x[0], x[1])) : std::nullopt; }
Folded foldRemainder(const Elements& x) { return x.op.proves(x[1] != 0) ? Folded(mod(x[0], x[1])) : std::nullopt; }

/// Rounding toward zero is rounding down, where nothing is negative.
template <Fold RoundingDown>
Folded foldTruncating(const Elements& x) {
  return x.op.proves((x[0] >= 0) & (x[1] > 0)) ? RoundingDown(x) : std::nullopt;
}

/// A kernel may or may not round the product with alpha, so only an alpha of 1 or -1 gives one answer.
template <int Sign>
Folded foldRealSum(const Reals& x) {
  const double alpha = Sign * x.op.symFloat(kAlpha).constant().value_or(0);
  if (alpha == 1) return x[0] + x[1];
  return alpha == -1 ? Folded(x[0] - x[1]) : std::nullopt;
}

/// Off the CPU, a kernel may multiply by the reciprocal.
Folded foldQuotient(const Reals& x) {
  return x.op.device().isCpu() && x.op.proves(x[1] != 0.0) ? Folded(x[0] / x[1]) : std::nullopt;
}

/// Positions that are shifted by a number still count up.
template <int Sign>
void shiftPositions(OpCall& op, std::span<const Arg> operands, const MetaTensor& result) {
  const Arg& alpha = op.arg(kAlpha);
  if (!operands[0].isTensor() || operands[1].kind() != Arg::Kind::Int || alpha.kind() != Arg::Kind::Int) return;
  const std::optional<SymInt> first = firstPositionOf(operands[0].tensor());
  const SymInt shift = operands[1].symInt();
  auto mayWrap = [](SymInt value) { return ((value < INT32_MIN) | (value > INT32_MAX)).isTrue(); };
  if (first && alpha.symInt().isSameAs(1) && !mayWrap(*first) && !mayWrap(shift))
    setFirstPosition(result, *first + Sign * shift);
}

constexpr Law kAdd{kAnyKind, Yields::Common, checkAlpha, foldSum, foldRealSum<1>, shiftPositions<1>};
constexpr Law kSub{kNumber, Yields::Common, checkSubtraction, foldDifference, foldRealSum<-1>, shiftPositions<-1>};
constexpr Law kMul{kAnyKind, Yields::Common, nullptr, foldProduct<Elements>, foldProduct<Reals>};
constexpr Law kTrueDiv{kInexact, Yields::Inexact, nullptr, nullptr, foldQuotient};
constexpr Law kFloorDiv{kRealNumber, Yields::Common, nullptr, foldFloorDiv};
constexpr Law kTruncDiv{kRealNumber, Yields::Common, nullptr, foldTruncating<foldFloorDiv>};
constexpr Law kRemainder{kRealNumber, Yields::Common, nullptr, foldRemainder};
constexpr Law kFmod{kRealNumber, Yields::Common, nullptr, foldTruncating<foldRemainder>};

void divideWithMode(OpCall& op) {
  const Law* law = &kTrueDiv;
  if (!op.isNone(2)) {
    const std::string_view mode = op.string(2);
    op.require(mode == "floor" || mode == "trunc", "the rounding mode must be 'floor' or 'trunc', not '{}'", mode);
    law = mode == "floor" ? &kFloorDiv : &kTruncDiv;
  }
  op.returns(pointwise(op, *law, {op.arg(0), op.arg(1)}));
}

MetaTensor raiseToNumber(OpCall& op, const MetaTensor& base, const Arg& exponent) {
  if (isIntegerOrBool(base.dtype()) && exponent.kind() == Arg::Kind::Int)
    op.require(exponent.symInt() >= 0, "integers cannot be raised to the negative power {}", exponent.symInt());
  const DType dtype = ResultType().add(base).add(exponent).get();
  return iterate(op, {&base}, dtype, dtype);
}

void powOfTensor(OpCall& op) { op.returns(raiseToNumber(op, op.tensor(0), op.arg(1))); }
void square(OpCall& op) { op.returns(raiseToNumber(op, op.tensor(0), Arg(SymInt(2)))); }

void powOfNumber(OpCall& op) {
  const MetaTensor& exponent = op.tensor(1);
  const MetaTensor* out = op.destination();
  const Arg& base = op.arg(0);
  // Powers of 1 are filled in, which suits a destination of any dtype, even an expanded one.
  const bool fillsOut = out && base.kind() != Arg::Kind::Complex && op.proves(base.symFloat() == 1.0);
  if (out && !fillsOut && op.proves(areEqual(out->sizes(), exponent.sizes()))) op.writeInPlace(*out, *out);
  op.returns(op.newContiguous(exponent.sizes(), fillsOut ? out->dtype() : ResultType().add(base).add(exponent).get()));
}

/// `pow` on operands that were converted to double precision.
void floatPower(OpCall& op) {
  const bool hasComplex = isComplex(op.arg(0).elementType()) || isComplex(op.arg(1).elementType());
  const DType dtype = hasComplex ? DType::Complex128 : DType::Float64;
  if (op.arg(0).isNumber()) return op.returns(op.newContiguous(op.tensor(1).sizes(), dtype));
  TensorList operands{&op.keep(toDType(op, op.tensor(0), dtype))};
  if (op.arg(1).isTensor()) operands.push_back(&op.keep(toDType(op, op.tensor(1), dtype)));
  op.returns(iterate(op, operands, dtype));
}

SymInt widenedBytes(OpCall& op, size_t operand) {
  const DType dtype = op.result().dtype();
  return op.arg(operand).isTensor() && op.tensor(operand).dtype() != dtype ? denseBytes(op.tensor(operand), dtype) : 0;
}

SymInt floatPowerScratch(OpCall& op) { return widenedBytes(op, 0) + widenedBytes(op, 1); }

void floatPowerMemory(OpCall& op, cuda::Memory memory) {
  memory.hold(widenedBytes(op, 1));
  memory.hold(widenedBytes(op, 0));
  memory.result();
  if (!op.arg(0).isTensor()) memory.hold(itemSize(op.result().dtype()));
}

void checkAddcdiv(OpCall& op, DType) {
  op.require(!isIntegerOrBool(op.arg(1).elementType()) || !isIntegerOrBool(op.arg(2).elementType()),
             "it does not divide integers");
}

void lerp(OpCall& op) {
  const MetaTensor& self = op.tensor(0);
  requireOneDType(op, {&self, &op.tensor(1)});
  const Arg& weight = op.arg(2);
  if (weight.isNumber()) return op.returns(pointwise(op, {kInexact}, {op.arg(0), op.arg(1)}));
  if (weight.tensor().rank() > 0)
    requireOneDType(op, {&self, &weight.tensor(), op.destination() ? op.destination() : &self});
  op.returns(pointwise(op, {kInexact}, {op.arg(0), op.arg(1), weight}));
}

void addOperator(RuleTable& rules, std::string_view name, const Law& law, std::string_view ofTensors = kOfTensors,
                 std::string_view ofScalar = kOfTensorAndScalar) {
  rules.add(ruleName(name, "Tensor"), ofTensors, binaryRule(law))
      .inPlace(kCasts)
      .out("out", kCasts)
      .scratch(promotedOperands);
  rules.add(ruleName(name, "Scalar"), ofScalar, binaryRule(law)).inPlace(kCasts).scratch(promotedOperands);
}

void registerSumRules(RuleTable& rules) {
  constexpr std::string_view kScaled = "(Tensor self, Tensor other, *, Scalar alpha=1) -> Tensor";
  constexpr std::string_view kScaledScalar = "(Tensor self, Scalar other, Scalar alpha=1) -> Tensor";
  addOperator(rules, "add", kAdd, kScaled, kScaledScalar);
  for (const char* name : {"sub", "subtract"}) addOperator(rules, name, kSub, kScaled, kScaledScalar);
  rules.add("aten.rsub.Tensor", kScaled, ruleOf(kSub, {1, 0})).scratch(promotedOperands);
  rules.add("aten.rsub.Scalar", kScaledScalar, ruleOf(kSub, {1, 0})).scratch(promotedOperands);

  constexpr std::string_view kFused = "(Tensor self, Tensor tensor1, Tensor tensor2, *, Scalar value=1) -> Tensor";
  rules.add("aten.addcmul.default", kFused, ruleOf({kNumber}, {0, 1, 2}))
      .inPlace(kCasts)
      .out("out", kCasts)
      .autocast(CastPolicy::None, CastPolicy::Widest)
      .scratch(promotedOperands);
  rules.add("aten.addcdiv.default", kFused, ruleOf({kInexact, Yields::Common, checkAddcdiv}, {0, 1, 2}))
      .inPlace(kCasts)
      .out("out", kCasts)
      .autocast(CastPolicy::None, CastPolicy::Widest)
      .scratch(promotedOperands);
  rules.add("aten.lerp.Scalar", "(Tensor self, Tensor end, Scalar weight) -> Tensor", lerp)
      .inPlace(kCasts)
      .out("Scalar_out", kCasts);
  rules.add("aten.lerp.Tensor", "(Tensor self, Tensor end, Tensor weight) -> Tensor", lerp)
      .inPlace(kCasts)
      .out("Tensor_out", kCasts);
}

void registerQuotientRules(RuleTable& rules) {
  for (const char* name : {"div", "divide", "true_divide"}) addOperator(rules, name, kTrueDiv);
  for (const char* name : {"div", "divide"}) {
    rules
        .add(ruleName(name, "Tensor_mode"), "(Tensor self, Tensor other, *, str? rounding_mode) -> Tensor",
             divideWithMode)
        .inPlace(kCasts)
        .out("out_mode", kCasts)
        .scratch(promotedOperands);
    rules
        .add(ruleName(name, "Scalar_mode"), "(Tensor self, Scalar other, *, str? rounding_mode) -> Tensor",
             divideWithMode)
        .inPlace(kCasts)
        .scratch(promotedOperands);
  }
  rules.add("aten.floor_divide.default", kOfTensors, binaryRule(kFloorDiv))
      .inPlace(kCasts, "aten.floor_divide_.Tensor")
      .out("out", kCasts)
      .scratch(promotedOperands);
  rules.add("aten.floor_divide.Scalar", kOfTensorAndScalar, binaryRule(kFloorDiv))
      .inPlace(kCasts)
      .scratch(promotedOperands);
  addTensorAndScalarForms(rules, "fmod", kFmod);
  addTensorAndScalarForms(rules, "remainder", kRemainder);
  rules.add("aten.remainder.Scalar_Tensor", kOfScalarAndTensor, binaryRule(kRemainder));
}

void registerPowerRules(RuleTable& rules) {
  constexpr std::string_view kBothTensors = "(Tensor self, Tensor exponent) -> Tensor";
  constexpr std::string_view kScalarExponent = "(Tensor self, Scalar exponent) -> Tensor";
  constexpr std::string_view kScalarBase = "(Scalar self, Tensor exponent) -> Tensor";
  rules.add("aten.pow.Tensor_Tensor", kBothTensors, binaryRule({kNumber}))
      .inPlace(kCasts, "aten.pow_.Tensor")
      .out("Tensor_Tensor_out", kCasts)
      .autocast(CastPolicy::None, CastPolicy::Float32)
      .scratch(promotedOperands);
  rules.add("aten.pow.Tensor_Scalar", kScalarExponent, powOfTensor)
      .inPlace(kCasts, "aten.pow_.Scalar")
      .out("Tensor_Scalar_out", kCasts)
      .autocast(CastPolicy::None, CastPolicy::Float32)
      .scratch(promotedOperands);
  rules.add("aten.pow.Scalar", kScalarBase, powOfNumber)
      .out("Scalar_out", {.casts = true, .allowsExpanded = true})
      .autocast(CastPolicy::None, CastPolicy::Float32)
      .onCuda([](OpCall& op, Allocations& memory) { memory.hold(itemSize(op.tensor(0).dtype())); });
  rules.add("aten.square.default", kOfTensor, square)
      .inPlace(kCasts)
      .out("out", kCasts)
      .autocast(CastPolicy::None, CastPolicy::Float32);
  rules.add("aten.float_power.Tensor_Tensor", kBothTensors, floatPower)
      .inPlace(kSameDType, "aten.float_power_.Tensor")
      .out("Tensor_Tensor_out")
      .scratch(floatPowerScratch)
      .onCuda(floatPowerMemory);
  rules.add("aten.float_power.Tensor_Scalar", kScalarExponent, floatPower)
      .inPlace(kSameDType, "aten.float_power_.Scalar")
      .out("Tensor_Scalar_out")
      .scratch(floatPowerScratch)
      .onCuda(floatPowerMemory);
  rules.add("aten.float_power.Scalar", kScalarBase, floatPower)
      .out("Scalar_out")
      .scratch(floatPowerScratch)
      .onCuda(floatPowerMemory);
}

}  // namespace

void registerArithmeticRules(RuleTable& rules) {
  registerSumRules(rules);
  for (const char* name : {"mul", "multiply"}) addOperator(rules, name, kMul);
  registerQuotientRules(rules);
  registerPowerRules(rules);
}

}  // namespace metatrace::aten
