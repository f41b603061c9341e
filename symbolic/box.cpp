// Interval arithmetic over ranges that the caller gives. It caches nothing on the nodes.

#include "bounds.h"
#include "context.h"
#include "metatrace/symbolic/extremes.h"
#include "numeric.h"

namespace metatrace {
namespace detail {
namespace {

constexpr Interval kEither{0, 1};

Interval truthAs(bool isSurelyTrue, bool isSurelyFalse) { return {isSurelyTrue ? 1 : 0, isSurelyFalse ? 0 : 1}; }

/// Between two multiples of the divisor, the remainder grows with the numerator.
Interval remainderOf(Interval a, Interval b) {
  if (!b.isPoint() || b.lo == 0 || !a.hasLo() || !a.hasHi() || floorQuotient(a.lo, b.lo) != floorQuotient(a.hi, b.lo))
    return mod(a, b);
  return {floorRemainder(a.lo, b.lo), floorRemainder(a.hi, b.lo)};
}

class BoxEvaluator {
public:
  explicit BoxEvaluator(const Box& box) : box_(box) {}

  /// A condition is 0 or 1.
  Interval integer(Operand operand) {
    if (!operand.node) return Interval::point(operand.number);
    if (const auto found = integers_.find(operand.node); found != integers_.end()) return found->second;
    const Interval result = compute(operand.node);
    return integers_[operand.node] = result;
  }

private:
  Interval symbol(const Node* node) const {
    const Symbol& declared = node->context->symbols[node->value];
    const auto found = box_.find(declared.name);
    const Range& range = found == box_.end() ? declared.range : found->second;
    return {range.min ? *range.min : -Interval::kInfinity, range.max ? *range.max : Interval::kInfinity};
  }

  Interval polynomial(const Node* node) {
    const bool isSum = node->kind == Kind::Sum;
    Interval result = Interval::point(isSum ? node->value : 1);
    for (const auto& [number, part] : node->operands()) {
      const Interval value = integer({0, part});
      result = isSum ? result + value * Interval::point(number) : result * power(value, number);
    }
    return result;
  }

  Interval extremum(const Node* node, bool isMax) {
    Interval result = integer(node->operands().front());
    for (const Operand& operand : node->operands().drop_front()) {
      const Interval next = integer(operand);
      result = isMax ? Interval{std::max(result.lo, next.lo), std::max(result.hi, next.hi)}
                     : Interval{std::min(result.lo, next.lo), std::min(result.hi, next.hi)};
    }
    return result;
  }

  Interval ofFloats(const Node* node) {
    const FloatInterval a = real(node->operands()[0]);
    if (isInteger(node->kind)) {
      const Number lo = applyFloat(node->kind, a.lo, 0);
      const Number hi = applyFloat(node->kind, a.hi, 0);
      return {lo.isDefined ? lo.integer : -Interval::kInfinity, hi.isDefined ? hi.integer : Interval::kInfinity};
    }
    const FloatInterval b = real(node->operands()[1]);
    if (std::isinf(a.lo) && std::isinf(a.hi) && a.lo < a.hi) return kEither;  // It may be NaN.
    if (std::isinf(b.lo) && std::isinf(b.hi) && b.lo < b.hi) return kEither;
    if (node->kind == Kind::FloatLess) return truthAs(a.hi < b.lo, a.lo >= b.hi);
    if (node->kind == Kind::FloatAtMost) return truthAs(a.hi <= b.lo, a.lo > b.hi);
    return truthAs(a.lo == b.hi && a.hi == b.lo, a.hi < b.lo || b.hi < a.lo);
  }

  Interval compute(const Node* node) {
    auto at = [&](size_t index) { return integer(node->operands()[index]); };
    const Interval bound = Interval::point(node->value);
    switch (node->kind) {
    case Kind::Constant: return bound;
    case Kind::Symbol: return symbol(node);
    case Kind::Sum:
    case Kind::Product: return polynomial(node);
    case Kind::Group: return at(0);
    case Kind::FloorDiv: return floorDiv(at(0), at(1));
    case Kind::Mod: return remainderOf(at(0), at(1));
    case Kind::Min:
    case Kind::And: return extremum(node, false);
    case Kind::Max:
    case Kind::Or: return extremum(node, true);
    case Kind::Select: return at(0).lo == 1 ? at(1) : at(0).hi == 0 ? at(2) : hull(at(1), at(2));
    case Kind::Not: return {1 - at(0).hi, 1 - at(0).lo};
    case Kind::AtLeast: return truthAs(at(0).lo >= bound.lo, at(0).hi < bound.lo);
    case Kind::AtMost: return truthAs(at(0).hi <= bound.lo, at(0).lo > bound.lo);
    case Kind::Equal: return truthAs(at(0) == bound, !at(0).contains(bound.lo));
    case Kind::NotEqual: return truthAs(!at(0).contains(bound.lo), at(0) == bound);
    default: return ofFloats(node);
    }
  }

  FloatInterval real(Operand operand) {
    if (!operand.node) return {std::bit_cast<double>(operand.number), std::bit_cast<double>(operand.number)};
    if (const auto found = reals_.find(operand.node); found != reals_.end()) return found->second;
    const FloatInterval result = computeReal(operand.node);
    return reals_[operand.node] = result;
  }

  /// Each operation is monotonic in each operand, so its extremes are at the corners.
  FloatInterval computeReal(const Node* node) {
    if (node->kind == Kind::DataFloat) return {};
    if (node->kind == Kind::ToFloat) {
      const Interval whole = integer(node->operands()[0]);
      return {whole.hasLo() ? static_cast<double>(whole.lo) : -HUGE_VAL,
              whole.hasHi() ? static_cast<double>(whole.hi) : HUGE_VAL};
    }
    const FloatInterval a = real(node->operands().front());
    const FloatInterval b = real(node->operands().back());
    if (node->kind == Kind::FloatDivide && b.lo <= 0 && b.hi >= 0) return {};
    if (node->kind == Kind::FloatPower && a.lo <= 0 && !(a.lo == a.hi && b.lo == b.hi)) return {};
    FloatInterval result{HUGE_VAL, -HUGE_VAL};
    for (const double x : {a.lo, a.hi}) {
      for (const double y : {b.lo, b.hi}) {
        const Number corner = applyFloat(node->kind, x, y);
        if (!corner.isDefined || std::isnan(corner.real())) return {};
        result = {std::min(result.lo, corner.real()), std::max(result.hi, corner.real())};
      }
    }
    return result;
  }

  const Box& box_;
  llvm::SmallDenseMap<const Node*, Interval, 16> integers_;
  llvm::SmallDenseMap<const Node*, FloatInterval, 4> reals_;
};

}  // namespace
}  // namespace detail

Range rangeWithin(SymInt value, const Box& box) {
  const detail::Interval interval = detail::BoxEvaluator(box).integer(detail::operandOf(value));
  Range range;
  if (interval.lo >= INT64_MIN) range.min = std::min<detail::Wide>(interval.lo, INT64_MAX);
  if (interval.hi <= INT64_MAX) range.max = std::max<detail::Wide>(interval.hi, INT64_MIN);
  return range;
}

Truth truthWithin(SymBool condition, const Box& box) {
  const detail::Interval interval = detail::BoxEvaluator(box).integer(detail::operandOf(condition));
  return interval.lo == 1 ? Truth::True : interval.hi == 0 ? Truth::False : Truth::Unknown;
}

}  // namespace metatrace
