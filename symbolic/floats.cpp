#include "floats.h"

#include "bounds.h"
#include "numeric.h"
#include "polynomial.h"
#include "prover.h"

#include <llvm/ADT/STLExtras.h>

#include <cmath>

namespace metatrace {
namespace detail {
namespace {

Number applyToLiterals(Kind kind, SymFloat a, SymFloat b) {
  const Number result = applyFloat(kind, *a.constant(), *b.constant());
  if (!result.isDefined) throw ShapeError("float arithmetic on sizes has no finite result");
  return result;
}

/// `numerator / denominator`, as real numbers.
struct Ratio {
  SymInt numerator;
  SymInt denominator;
};

/// Literals and products of literals count as exact up to this size, which leaves 33 bits for the size itself.
constexpr int64_t kLargestScale = int64_t{1} << 20;

bool isSmall(const Ratio& ratio) {
  const Polynomial top(ratio.numerator);
  auto isLarge = [](const Operand& term) { return magnitude(term.number) > kLargestScale; };
  return literalOf(ratio.denominator) <= kLargestScale && magnitude(top.constant()) <= Wide(kLargestScale) << 12 &&
         llvm::none_of(top.terms(), isLarge);
}

std::optional<Ratio> ratioOfLiteral(double value) {
  for (int64_t denominator = 1; denominator <= kLargestScale; denominator *= 2) {
    const double scaled = value * static_cast<double>(denominator);
    if (std::fabs(scaled) <= 0x1p32 && scaled == std::floor(scaled))
      return Ratio{static_cast<int64_t>(scaled), denominator};
  }
  return std::nullopt;
}

/// The value as an integer over a power of two, if no step in it rounds.
std::optional<Ratio> exactRatio(SymFloat value, int levels = 6) {
  if (auto constant = value.constant()) return ratioOfLiteral(*constant);
  const Node* node = value.node();
  if (node->kind == Kind::ToFloat) return Ratio{node->intAt(0), 1};
  if (node->kind == Kind::DataFloat) return std::nullopt;
  std::optional<Ratio> a = levels > 0 ? exactRatio(node->floatAt(0), levels - 1) : std::nullopt;
  if (a && node->kind == Kind::Float32) {
    const Interval interval = intervalOf(a->numerator);
    return std::max(-interval.lo, interval.hi) <= 1 << 24 ? a : std::nullopt;
  }
  const std::optional<Ratio> b = a && node->count > 1 ? exactRatio(node->floatAt(1), levels - 1) : std::nullopt;
  if (!b || !isSmall(*a) || !isSmall(*b)) return std::nullopt;

  const SymInt left = a->numerator * b->denominator;
  const SymInt right = b->numerator * a->denominator;
  const SymInt common = a->denominator * b->denominator;
  std::optional<Ratio> result;
  if (node->kind == Kind::FloatAdd) result = {left + right, common};
  if (node->kind == Kind::FloatSubtract) result = {left - right, common};
  if (node->kind == Kind::FloatMultiply && (a->numerator.isConstant() || b->numerator.isConstant()))
    result = {a->numerator * b->numerator, common};
  if (node->kind == Kind::FloatDivide && right.isInline() && right.inlineValue() > 0 &&
      std::has_single_bit(static_cast<uint64_t>(right.inlineValue())))
    result = {left, right};
  return result && isSmall(*result) ? result : std::nullopt;
}

/// Also takes a last division of exact values: its rounding error is too small to reach the next integer.
std::optional<Ratio> ratioForRounding(SymFloat value) {
  if (auto exact = exactRatio(value)) return exact;
  if (value.node()->kind != Kind::FloatDivide) return std::nullopt;
  const std::optional<Ratio> a = exactRatio(value.node()->floatAt(0));
  const std::optional<Ratio> b = exactRatio(value.node()->floatAt(1));
  if (!a || !b || !isSmall(*a) || !isSmall(*b) || b->numerator.isSameAs(0)) return std::nullopt;
  return Ratio{a->numerator * b->denominator, b->numerator * a->denominator};
}

std::optional<SymInt> roundRatio(Kind kind, const Ratio& ratio) {
  const auto [numerator, denominator] = ratio;
  if (denominator.isSameAs(1)) return numerator;
  if (kind == Kind::Ceil) return ceilDiv(numerator, denominator);
  if (kind == Kind::Floor || (kind == Kind::Trunc && proves((numerator >= 0) & (denominator >= 0))))
    return floorDiv(numerator, denominator);
  return std::nullopt;
}

}  // namespace

SymFloat floatOperation(Kind kind, SymFloat a, SymFloat b) {
  Context* context = commonContext(a.node(), b.node());
  if (!context) return applyToLiterals(kind, a, b).real();
  if (kind == Kind::FloatDivide && b.constant() == 0.0) throw ShapeError("a size is divided by zero");
  if (kind == Kind::FloatMultiply && a.constant() == 1.0) return b;
  if ((kind == Kind::FloatMultiply || kind == Kind::FloatDivide) && b.constant() == 1.0) return a;
  if (kind == Kind::FloatSubtract && b.isSameAs(0.0)) return a;
  if (kind == Kind::Float32 && a.node()->kind == Kind::Float32) return a;
  if (kind == Kind::Sqrt || kind == Kind::Float32) return SymFloat(context->intern(kind, 0, operandOf(a)));
  return SymFloat(context->intern(kind, 0, {operandOf(a), operandOf(b)}));
}

SymBool floatComparison(Kind kind, SymFloat a, SymFloat b) {
  Context* context = commonContext(a.node(), b.node());
  if (!context) return applyToLiterals(kind, a, b).integer != 0;
  if (const auto x = exactRatio(a), y = exactRatio(b); x && y && isSmall(*x) && isSmall(*y)) {
    const SymInt left = x->numerator * y->denominator;
    const SymInt right = y->numerator * x->denominator;
    if (kind == Kind::FloatEqual) return left == right;
    return kind == Kind::FloatLess ? left < right : left <= right;
  }
  const FloatInterval left = floatIntervalOf(a);
  const FloatInterval right = floatIntervalOf(b);
  if (left.lo > right.hi) return false;
  if (left.hi < right.lo) return kind != Kind::FloatEqual;
  return SymBool(context->intern(kind, 0, {operandOf(a), operandOf(b)}));
}

SymInt roundToInteger(Kind kind, SymFloat a) {
  if (!a.node()) return applyToLiterals(kind, a, {}).integer;
  if (const std::optional<Ratio> ratio = ratioForRounding(a))
    if (const std::optional<SymInt> rounded = roundRatio(kind, *ratio)) return *rounded;
  return makeAtom(*a.node()->context, kind, operandOf(a));
}

}  // namespace detail

using detail::floatComparison;
using detail::floatOperation;
using detail::Kind;

bool SymFloat::isSameAs(SymFloat other) const { return detail::operandOf(*this) == detail::operandOf(other); }

SymFloat toFloat(SymInt value) {
  if (auto constant = value.constant()) return static_cast<double>(*constant);
  return SymFloat(value.node()->context->intern(Kind::ToFloat, 0, detail::operandOf(value)));
}

SymFloat operator+(SymFloat a, SymFloat b) { return floatOperation(Kind::FloatAdd, a, b); }
SymFloat operator-(SymFloat a, SymFloat b) { return floatOperation(Kind::FloatSubtract, a, b); }
SymFloat operator-(SymFloat a) { return -1.0 * a; }
SymFloat operator*(SymFloat a, SymFloat b) { return floatOperation(Kind::FloatMultiply, a, b); }
SymFloat operator/(SymFloat a, SymFloat b) { return floatOperation(Kind::FloatDivide, a, b); }
SymFloat pow(SymFloat base, SymFloat exponent) { return floatOperation(Kind::FloatPower, base, exponent); }
SymFloat sqrt(SymFloat a) { return floatOperation(Kind::Sqrt, a); }
SymFloat min(SymFloat a, SymFloat b) { return floatOperation(Kind::FloatMin, a, b); }
SymFloat max(SymFloat a, SymFloat b) { return floatOperation(Kind::FloatMax, a, b); }
SymFloat f32(SymFloat a) { return floatOperation(Kind::Float32, a); }

SymBool operator<(SymFloat a, SymFloat b) { return floatComparison(Kind::FloatLess, a, b); }
SymBool operator<=(SymFloat a, SymFloat b) { return floatComparison(Kind::FloatAtMost, a, b); }
SymBool operator==(SymFloat a, SymFloat b) { return floatComparison(Kind::FloatEqual, a, b); }

SymInt floor(SymFloat a) { return detail::roundToInteger(Kind::Floor, a); }
SymInt ceil(SymFloat a) { return detail::roundToInteger(Kind::Ceil, a); }
SymInt trunc(SymFloat a) { return detail::roundToInteger(Kind::Trunc, a); }
SymInt round(SymFloat a) { return detail::roundToInteger(Kind::Round, a); }

SymInt asInt(const SymScalar& value) {
  if (const auto* integer = std::get_if<SymInt>(&value)) return *integer;
  if (const auto* condition = std::get_if<SymBool>(&value)) return select(*condition, 1, 0);
  throw InputError("expected an integer, not the float " + toString(value));
}

SymFloat asFloat(const SymScalar& value) {
  const auto* real = std::get_if<SymFloat>(&value);
  return real ? *real : toFloat(asInt(value));
}

SymBool asBool(const SymScalar& value) {
  if (const auto* condition = std::get_if<SymBool>(&value)) return *condition;
  if (const auto* integer = std::get_if<SymInt>(&value)) return *integer != 0;
  return std::get<SymFloat>(value) != 0.0;
}

}  // namespace metatrace
