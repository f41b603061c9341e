// Operators that treat each element by itself, with broadcasting.

#include "broadcast.h"
#include "onnx/families.h"
#include "onnx/folding.h"

#include <llvm/ADT/STLExtras.h>

namespace metatrace::onnx {
namespace {

using Folded = std::optional<SymScalar>;
/// What an operator makes of one element of each operand. They are all of one kind.
using Fold = Folded (*)(OpCall& op, const SymScalar& a, const SymScalar& b);

bool isReal(const SymScalar& value) { return std::holds_alternative<SymFloat>(value); }

/// `law` takes two integers or two floats.
template <auto law>
Folded onNumbers(OpCall&, const SymScalar& a, const SymScalar& b) {
  return isReal(a) ? SymScalar(law(asFloat(a), asFloat(b))) : SymScalar(law(asInt(a), asInt(b)));
}

template <auto law>
Folded onTruths(OpCall&, const SymScalar& a, const SymScalar& b) {
  return law(asBool(a), asBool(b));
}

constexpr auto kSum = [](auto a, auto b) { return a + b; };
constexpr auto kDifference = [](auto a, auto b) { return a - b; };
constexpr auto kProduct = [](auto a, auto b) { return a * b; };
constexpr auto kLeast = [](auto a, auto b) { return min(a, b); };
constexpr auto kGreatest = [](auto a, auto b) { return max(a, b); };
constexpr auto kIsEqual = [](auto a, auto b) { return a == b; };
constexpr auto kIsLess = [](auto a, auto b) { return a < b; };
constexpr auto kIsAtMost = [](auto a, auto b) { return a <= b; };
constexpr auto kIsGreater = [](auto a, auto b) { return a > b; };
constexpr auto kIsAtLeast = [](auto a, auto b) { return a >= b; };
constexpr auto kBoth = [](SymBool a, SymBool b) { return a & b; };
constexpr auto kEither = [](SymBool a, SymBool b) { return a | b; };
constexpr auto kExactlyOne = [](SymBool a, SymBool b) { return (a & !b) | (b & !a); };

Folded foldDivision(OpCall& op, const SymScalar& a, const SymScalar& b) {
  return isReal(a) ? SymScalar(asFloat(a) / asFloat(b)) : SymScalar(divideTowardZero(op, asInt(a), asInt(b)));
}

Folded foldRemainder(OpCall& op, const SymScalar& a, const SymScalar& b) {
  if (isReal(a)) return std::nullopt;
  return switchOf(op, "fmod") ? asInt(a) - asInt(b) * divideTowardZero(op, asInt(a), asInt(b))
                              : mod(asInt(a), asInt(b));
}

/// Only where the runtime's `pow` is known to round as the formula does.
Folded foldPower(OpCall&, const SymScalar& a, const SymScalar& b) {
  const double exponent = asFloat(b).constant().value_or(-1);
  if (exponent == 1) return a;
  if (isReal(a) && exponent == 0.5) return sqrt(asFloat(a));
  if (isReal(a)) return exponent == 2 ? Folded(asFloat(a) * asFloat(a)) : std::nullopt;
  if (!(exponent >= 0 && exponent < 64) || exponent != static_cast<int>(exponent)) return std::nullopt;
  const SymInt power = pow(asInt(a), static_cast<int64_t>(exponent));
  return exponent <= 3 || power.isConstant() ? unlessRounded(power) : std::nullopt;
}

MetaTensor newBroadcast(OpCall& op, const MetaTensor& a, const MetaTensor& b, DType dtype) {
  if (b.rank() == 0 || areEqual(a.sizes(), b.sizes()).isTrue()) return newSameSizes(op, a, dtype);
  return newTensor(op, broadcastSizes(op, a.sizes(), b.sizes()), dtype);
}

MetaTensor combine(OpCall& op, const MetaTensor& a, const MetaTensor& b, DType dtype, Fold fold) {
  MetaTensor result = newBroadcast(op, a, b, dtype);
  if (fold && knownElements(a) && knownElements(b))
    fillElements(op, result, [&](const Ints& at) { return fold(op, elementAt(a, at), elementAt(b, at)); });
  return result;
}

/// An operator that is monotonic in an operand carries that one's bounds, if the other has one value throughout.
void followBounds(OpCall& op, const MetaTensor& a, const MetaTensor& b, const MetaTensor& result, Fold fold) {
  if (result.dtype() != DType::Int64 || knownElements(result)) return;
  const std::optional<ElementBounds> left = boundsOf(a);
  const std::optional<ElementBounds> right = left ? boundsOf(b) : std::nullopt;
  if (!right || !(left->least.isSameAs(left->greatest) || right->least.isSameAs(right->greatest))) return;
  try {
    const SymInt first = asInt(*fold(op, left->least, right->least));
    const SymInt last = asInt(*fold(op, left->greatest, right->greatest));
    // The bounds mean something only where there is an element.
    if (op.env().prove(result.numel() >= 1) == Truth::False) return;
    const FactScope scope(op.env(), result.numel() >= 1);
    if (op.proves(first <= last) || op.proves(last <= first))
      storeBounds(result, {op.proves(first <= last) ? ElementBounds{first, last} : ElementBounds{last, first}});
  } catch (const ShapeError&) {
    return;  // They overflow.
  }
}

RuleFunction arithmetic(Fold fold, bool isMonotonic = false) {
  return [=](OpCall& op) {
    const MetaTensor& a = op.tensor(0);
    const MetaTensor& b = op.tensor(1);
    requireSameDType(op, a, b);
    const MetaTensor result = combine(op, a, b, a.dtype(), fold);
    if (isMonotonic) followBounds(op, a, b, result, fold);
    op.returns(result);
  };
}

RuleFunction division(Fold fold) {
  return [rule = arithmetic(fold)](OpCall& op) {
    if (isInteger(op.tensor(1).dtype()))
      for (const SymScalar& divisor : knownElements(op.tensor(1)).value_or(Elements()))
        op.require(unless(op, hasNoElement(op.tensor(0).sizes()), asInt(divisor) != 0), "it divides by zero");
    rule(op);
  };
}

RuleFunction comparison(Fold fold) {
  return [=](OpCall& op) {
    requireSameDType(op, op.tensor(0), op.tensor(1));
    op.returns(combine(op, op.tensor(0), op.tensor(1), DType::Bool, fold));
  };
}

RuleFunction variadic(Fold fold) {
  return [=](OpCall& op) {
    const TensorList operands = op.tensors(0);
    op.require(!operands.empty(), "it has no operand");
    MetaTensor result = *operands[0];
    for (const MetaTensor* next : llvm::drop_begin(operands)) {
      requireSameDType(op, result, *next);
      result = combine(op, result, *next, result.dtype(), fold);
    }
    op.returns(result);
  };
}

RuleFunction unary(Folded (*fold)(const SymScalar&)) {
  return [=](OpCall& op) {
    const MetaTensor& input = op.tensor(0);
    const MetaTensor result = newSameSizes(op, input);
    if (knownElements(input)) fillElements(op, result, [&](const Ints& at) { return fold(elementAt(input, at)); });
    op.returns(result);
  };
}

template <SymInt (*toInteger)(SymFloat)>
Folded foldRounding(const SymScalar& value) {
  return isReal(value) ? SymScalar(toInteger(asFloat(value))) : value;
}

void where(OpCall& op) {
  const MetaTensor& condition = op.tensor(0);
  const MetaTensor& a = op.tensor(1);
  const MetaTensor& b = op.tensor(2);
  op.require(condition.dtype() == DType::Bool, "the condition must be bool, not {}", condition.dtype());
  requireSameDType(op, a, b);
  const MetaTensor result =
      newTensor(op, broadcastSizes(op, broadcastSizes(op, condition.sizes(), a.sizes()), b.sizes()), a.dtype());
  if (knownElements(condition) && knownElements(a) && knownElements(b))
    fillElements(op, result, [&](const Ints& at) -> Folded {
      const SymBool picks = asBool(elementAt(condition, at));
      if (const Truth truth = op.env().prove(picks); truth != Truth::Unknown)
        return elementAt(truth == Truth::True ? a : b, at);
      if (isFloating(a.dtype())) return std::nullopt;
      return select(picks, asInt(elementAt(a, at)), asInt(elementAt(b, at)));
    });
  op.returns(result);
}

void clip(OpCall& op) {
  MetaTensor result = op.tensor(0);
  const std::pair<const Arg&, Fold> limits[] = {{op.arg("min"), onNumbers<kGreatest>},
                                                {op.arg("max"), onNumbers<kLeast>}};
  for (const auto& [limit, fold] : limits) {
    if (limit.isNone()) continue;
    if (!limit.isTensor()) return likeInput(op);
    op.require(limit.tensor().numel() == 1, "a limit must be one number, not {}", limit.tensor());
    requireSameDType(op, result, limit.tensor());
    result = combine(op, result, reshaped(op, limit.tensor(), {}), result.dtype(), fold);
  }
  op.returns(result);
}

void registerUnaryRules(RuleTable& rules) {
  constexpr std::string_view kUnary = "(Tensor X) -> Tensor";
  addEach(rules,
          "Acos.7 Acosh.9 Asin.7 Asinh.9 Atan.7 Atanh.9 BitwiseNot.18 Cos.7 Cosh.9 Erf.9 Exp.6 Expm1.29 HardSwish.14 "
          "Log.6 Log1p.29 Mish.18 Sigmoid.6 Sin.7 Sinh.9 Softplus.1 Softsign.1 Tan.7 Tanh.6",
          kUnary, likeInput);
  addEach(rules, "Celu.12 Elu.6 Swish.24 ThresholdedRelu.1", "(Tensor X, *, float alpha=1.0) -> Tensor", likeInput);
  rules.add("onnx.LeakyRelu.6", "(Tensor X, *, float alpha=0.01) -> Tensor", likeInput);
  rules.add("onnx.HardSigmoid.6", "(Tensor X, *, float alpha=0.2, float beta=0.5) -> Tensor", likeInput);
  rules.add("onnx.Selu.6", "(Tensor X, *, float? alpha=None, float? gamma=None) -> Tensor", likeInput);
  rules.add("onnx.Shrink.9", "(Tensor X, *, float bias=0.0, float lambd=0.5) -> Tensor", likeInput);
  rules.add("onnx.Gelu.20", "(Tensor X, *, str approximate=\"none\") -> Tensor", likeInput);

  rules.add("onnx.Abs.6", kUnary, unary([](const SymScalar& x) -> Folded {
              return isReal(x) ? SymScalar(max(asFloat(x), -asFloat(x))) : SymScalar(abs(asInt(x)));
            }));
  rules.add("onnx.Neg.6", kUnary, unary([](const SymScalar& x) -> Folded {
              return isReal(x) ? SymScalar(-asFloat(x)) : SymScalar(-asInt(x));
            }));
  rules.add("onnx.Relu.6", kUnary, unary([](const SymScalar& x) -> Folded {
              return isReal(x) ? SymScalar(max(asFloat(x), SymFloat(0.0))) : SymScalar(max(asInt(x), SymInt(0)));
            }));
  rules.add("onnx.Sign.9", kUnary, unary([](const SymScalar& x) -> Folded {
              return isReal(x) ? select(asFloat(x) > 0.0, 1, select(asFloat(x) < 0.0, -1, 0))
                               : max(min(asInt(x), SymInt(1)), SymInt(-1));
            }));
  rules.add("onnx.Not.1", kUnary, unary([](const SymScalar& x) -> Folded { return !asBool(x); }));
  rules.add("onnx.Sqrt.6", kUnary, unary([](const SymScalar& x) -> Folded { return sqrt(asFloat(x)); }));
  rules.add("onnx.Reciprocal.6", kUnary, unary([](const SymScalar& x) -> Folded { return 1.0 / asFloat(x); }));
  rules.add("onnx.Floor.6", kUnary, unary(foldRounding<floor>));
  rules.add("onnx.Ceil.6", kUnary, unary(foldRounding<ceil>));
  rules.add("onnx.Round.11", kUnary, unary(foldRounding<round>));

  auto test = [](OpCall& op) { op.returns(newSameSizes(op, op.tensor(0), DType::Bool)); };
  rules.add("onnx.IsNaN.9", kUnary, test);
  rules.add("onnx.IsInf.10", "(Tensor X, *, int detect_negative=1, int detect_positive=1) -> Tensor", test);
  rules.add("onnx.RegexFullMatch.20", "(Tensor X, *, str? pattern=None) -> Tensor", test);

  rules.add("onnx.Clip.6", "(Tensor input, *, float? min=None, float? max=None) -> Tensor", clip);
  rules.add("onnx.Clip.11", "(Tensor input, Tensor? min=None, Tensor? max=None) -> Tensor", clip);
  rules.add("onnx.Dropout.7", "(Tensor data, *, float ratio=0.5) -> (Tensor, Tensor)",
            [](OpCall& op) { op.returns(op.tensor(0), newSameSizes(op, op.tensor(0))); });
  rules.add("onnx.Dropout.10", "(Tensor data, *, float ratio=0.5) -> (Tensor, Tensor)",
            [](OpCall& op) { op.returns(op.tensor(0), newSameSizes(op, op.tensor(0), DType::Bool)); });
  rules
      .add("onnx.Dropout.12",
           "(Tensor data, Tensor? ratio=None, Tensor? training_mode=None, *, int? seed=None) -> (Tensor, Tensor)",
           [](OpCall& op) { op.returns(newSameSizes(op, op.tensor(0)), newSameSizes(op, op.tensor(0), DType::Bool)); })
      .effects({.isRandom = true});
}

void gate(OpCall& op) {
  requireSameDType(op, op.tensor(0), op.tensor(1));
  op.requireEqual(op.tensor(0).sizes(), op.tensor(1).sizes(), "the sizes of the gate and the value");
  likeInput(op);
}

}  // namespace

void registerElementwiseRules(RuleTable& rules) {
  registerUnaryRules(rules);
  constexpr std::string_view kBinary = "(Tensor A, Tensor B) -> Tensor";
  rules.add("onnx.Add.7", kBinary, arithmetic(onNumbers<kSum>, true));
  rules.add("onnx.Sub.7", kBinary, arithmetic(onNumbers<kDifference>, true));
  rules.add("onnx.Mul.7", kBinary, arithmetic(onNumbers<kProduct>, true));
  rules.add("onnx.Div.7", kBinary, division(foldDivision));
  rules.add("onnx.Mod.10", "(Tensor A, Tensor B, *, int fmod=0) -> Tensor", division(foldRemainder));
  rules.add("onnx.Pow.7", kBinary,
            [](OpCall& op) { op.returns(combine(op, op.tensor(0), op.tensor(1), op.tensor(0).dtype(), foldPower)); });
  addEach(rules, "BitwiseAnd.18 BitwiseOr.18 BitwiseXor.18 PRelu.7 StringConcat.20", kBinary, arithmetic(nullptr));
  rules.add("onnx.BitShift.11", "(Tensor A, Tensor B, *, str direction) -> Tensor", arithmetic(nullptr));
  rules.add("onnx.SwiGLU.28", "(Tensor A, Tensor B, *, float alpha=1.0) -> Tensor", gate);
  rules.add("onnx.GeGLU.29", "(Tensor A, Tensor B, *, str approximate=\"none\") -> Tensor", gate);

  rules.add("onnx.Equal.7", kBinary, comparison(onNumbers<kIsEqual>));
  rules.add("onnx.Less.7", kBinary, comparison(onNumbers<kIsLess>));
  rules.add("onnx.LessOrEqual.12", kBinary, comparison(onNumbers<kIsAtMost>));
  rules.add("onnx.Greater.7", kBinary, comparison(onNumbers<kIsGreater>));
  rules.add("onnx.GreaterOrEqual.12", kBinary, comparison(onNumbers<kIsAtLeast>));
  rules.add("onnx.And.7", kBinary, comparison(onTruths<kBoth>));
  rules.add("onnx.Or.7", kBinary, comparison(onTruths<kEither>));
  rules.add("onnx.Xor.7", kBinary, comparison(onTruths<kExactlyOne>));

  constexpr std::string_view kVariadic = "(Tensor[] inputs) -> Tensor";
  rules.add("onnx.Sum.6", kVariadic, variadic(onNumbers<kSum>));
  rules.add("onnx.Min.6", kVariadic, variadic(onNumbers<kLeast>));
  rules.add("onnx.Max.6", kVariadic, variadic(onNumbers<kGreatest>));
  rules.add("onnx.Mean.6", kVariadic, variadic(nullptr));
  rules.add("onnx.Where.9", "(Tensor condition, Tensor X, Tensor Y) -> Tensor", where);
}

}  // namespace metatrace::onnx
