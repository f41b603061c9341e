#include "conditions.h"

#include "bounds.h"
#include "polynomial.h"

#include <llvm/ADT/STLExtras.h>

namespace metatrace::detail {
namespace {

/// A longer `and` or `or` is nested rather than copied, so that building one takes linear time.
constexpr size_t kWidestJunction = 32;

bool isEquality(Kind kind) { return kind == Kind::Equal || kind == Kind::NotEqual; }

/// What follows from every value fitting in 64 bits. It makes `min(size, INT64_MAX)`, an open slice, the size.
bool holdsForEveryValue(Kind kind, int64_t bound) {
  return (kind == Kind::AtLeast && bound == INT64_MIN) || (kind == Kind::AtMost && bound == INT64_MAX);
}

/// A rewrite may compare a quantity that overflows where the caller's does not, so its bound must not lean on that.
bool isUsableBound(Kind kind, Wide bound) { return fits(bound) && !holdsForEveryValue(kind, narrow(bound)); }

/// For a comparison whose bound would overflow in normal form. The value stays whole, in parentheses.
SymBool compareWhole(Kind kind, SymInt value, int64_t bound) {
  Context& context = *value.node()->context;
  return SymBool(context.intern(kind, bound, Operand{0, context.intern(Kind::Group, 0, operandOf(value))}));
}

/// f*p >= 0  iff  p >= 0, and f*p == 0  iff  p == 0, if f >= 1. It removes a factor from every term.
std::optional<SymInt> dropPositiveFactor(SymInt value) {
  const Monomial common(commonMonomial(value));
  for (const Operand& factor : common.factors())
    if (intervalOf(SymInt(factor.node)).lo >= 1) return divideByTerm(value, 1, factor.node);
  return std::nullopt;
}

/// x // d >= c  iff  x >= c*d, and x // d <= c  iff  x <= c*d + d - 1, if d > 0. It removes a division.
std::optional<SymBool> undoDivision(Kind kind, const Node* operand, Wide bound) {
  if (isEquality(kind) || operand->kind != Kind::FloorDiv || operand->operands()[1].node) return std::nullopt;
  const int64_t d = operand->operands()[1].number;
  const Wide scaled = bound * d + (kind == Kind::AtMost ? d - 1 : 0);
  if (!isUsableBound(kind, scaled)) return std::nullopt;
  return compare(kind, operand->intAt(0), narrow(scaled));
}

/// min(x, y) == x  iff  x <= y, and min(x, c) == k  iff  x == k, if k < c; likewise for max. It removes an extremum,
/// and turns "this slice of a table is as long as the input" into a bound on the input.
std::optional<SymBool> undoExtremum(SymInt value, int64_t bound) {
  const Polynomial polynomial(value);
  for (const auto& [coefficient, term] : polynomial.terms()) {
    const bool isMin = term->kind == Kind::Min;
    if ((!isMin && term->kind != Kind::Max) || term->count != 2 || magnitude(coefficient) != 1) continue;
    const SymInt x = term->intAt(0);
    const SymInt y = term->intAt(1);
    if (value.node() == term) {
      if (!formulaOf(y) && literalOf(y) != bound) return compare(Kind::Equal, x, bound);
      if (!formulaOf(y)) return compare(isMin ? Kind::AtLeast : Kind::AtMost, x, bound);
    } else if (polynomial.terms().size() == 2 && bound == 0) {
      const auto [scale, other] = polynomial.terms()[polynomial.terms()[0].node == term ? 1 : 0];
      if (scale != -coefficient) continue;
      if (other == x.node()) return isMin ? x <= y : x >= y;
      if (other == y.node()) return isMin ? y <= x : y >= x;
    }
  }
  return std::nullopt;
}

/// Whether `a` implies `b`, where both compare one formula with a constant.
bool impliesByBound(const Node* a, const Node* b) {
  if (!isComparison(a->kind) || !isComparison(b->kind) || a->operands()[0] != b->operands()[0]) return false;
  const bool staysAbove = a->kind == Kind::Equal || a->kind == Kind::AtLeast;
  const bool staysBelow = a->kind == Kind::Equal || a->kind == Kind::AtMost;
  switch (b->kind) {
  case Kind::AtLeast: return staysAbove && a->value >= b->value;
  case Kind::AtMost: return staysBelow && a->value <= b->value;
  case Kind::NotEqual: return (staysAbove && a->value > b->value) || (staysBelow && a->value < b->value);
  default: return false;
  }
}

/// The constant that `a` or `b` is, if any, stays out of the subtraction, where INT64_MAX would overflow.
SymBool compareSides(Kind kind, SymInt a, SymInt b) {
  if (!formulaOf(b)) return compare(kind, a, literalOf(b));
  if (!formulaOf(a)) return compare(kind == Kind::AtLeast ? Kind::AtMost : kind, b, literalOf(a));
  return compare(kind, a - b, 0);
}

SymBool join(Kind kind, SymBool a, SymBool b) {
  if (a.isSameAs(b)) return a;
  Context* context = commonContext(a.node(), b.node());
  llvm::SmallVector<Operand, 8> parts;
  for (const SymBool side : {a, b}) {
    const Operand whole = operandOf(side);
    const bool isFlat = whole.node->kind == kind && whole.node->count < kWidestJunction;
    for (const Operand& part : isFlat ? whole.node->operands() : llvm::ArrayRef(whole)) {
      if (isComparison(part.node->kind) && llvm::is_contained(parts, operandOf(!boolOf(part)))) return kind == Kind::Or;
      // a or b  ==  a  if b implies a, and  a and b  ==  a  if a implies b.
      auto coversPart = [&](const Operand& kept) {
        return kept == part ||
               (kind == Kind::Or ? impliesByBound(part.node, kept.node) : impliesByBound(kept.node, part.node));
      };
      if (llvm::none_of(parts, coversPart)) parts.push_back(part);
    }
  }
  if (parts.size() == 1) return boolOf(parts[0]);
  return SymBool(context->intern(kind, 0, parts));
}

}  // namespace

Truth truthFromBounds(Kind kind, const Node* operand, Wide bound) {
  const Interval interval = intervalOf(SymInt(operand));
  if (isEquality(kind)) {
    if (!interval.contains(bound) || !congruenceOf(SymInt(operand)).contains(bound))
      return truthOf(kind == Kind::NotEqual);
    return interval.lo == interval.hi ? truthOf(kind == Kind::Equal) : Truth::Unknown;
  }
  const Wide least = kind == Kind::AtLeast ? bound : bound + 1;
  if (interval.lo >= least) return truthOf(kind == Kind::AtLeast);
  return interval.hi < least ? truthOf(kind == Kind::AtMost) : Truth::Unknown;
}

SymBool compare(Kind kind, SymInt value, int64_t bound) {
  if (!formulaOf(value)) {
    const int64_t literal = literalOf(value);
    if (isEquality(kind)) return (literal == bound) == (kind == Kind::Equal);
    return kind == Kind::AtLeast ? literal >= bound : literal <= bound;
  }

  if (holdsForEveryValue(kind, bound)) return true;

  // scale*p + offset >= bound  iff  p >= ceil((bound - offset) / scale)  if scale > 0; the other cases mirror it.
  const auto [primitive, scale, offset] = splitPrimitive(value);
  const Kind asked = kind;
  const Wide target = Wide(bound) - offset;
  if (isEquality(kind) && target % scale != 0) return kind == Kind::NotEqual;
  if (!isEquality(kind) && scale < 0) kind = kind == Kind::AtLeast ? Kind::AtMost : Kind::AtLeast;
  const Wide limit = kind == Kind::AtLeast ? -floorQuotient(-target, scale) : floorQuotient(target, scale);

  if (const Truth truth = truthFromBounds(kind, primitive, limit); truth != Truth::Unknown) return truth == Truth::True;
  if (!isUsableBound(kind, limit)) return compareWhole(asked, value, bound);
  if (auto simpler = undoDivision(kind, primitive, limit)) return *simpler;
  if (isEquality(kind))
    if (auto simpler = undoExtremum(SymInt(primitive), narrow(limit)))
      return kind == Kind::Equal ? *simpler : !*simpler;
  const bool asksSign = limit == 0 || (kind == Kind::AtLeast && limit == 1) || (kind == Kind::AtMost && limit == -1);
  if (asksSign && (primitive->kind == Kind::Sum || primitive->kind == Kind::Product))
    if (auto reduced = dropPositiveFactor(SymInt(primitive))) return compare(kind, *reduced, narrow(limit));
  return SymBool(primitive->context->intern(kind, narrow(limit), Operand{0, primitive}));
}

SymBool atLeast(SymInt a, SymInt b, bool strictly) {
  Context* context = commonContext(a.node(), b.node());
  if (!context) return strictly ? literalOf(a) > literalOf(b) : literalOf(a) >= literalOf(b);
  return boolOf(context->remembered(strictly ? Operation::Above : Operation::AtLeast, a, b, [&] {
    return operandOf(strictly ? !compareSides(Kind::AtLeast, b, a) : compareSides(Kind::AtLeast, a, b));
  }));
}

SymBool equal(SymInt a, SymInt b) {
  Context* context = commonContext(a.node(), b.node());
  if (!context) return literalOf(a) == literalOf(b);
  return boolOf(
      context->remembered(Operation::Equal, a, b, [&] { return operandOf(compareSides(Kind::Equal, a, b)); }));
}

SymBool negate(SymBool condition) {
  const Node* node = condition.node();
  Context& context = *node->context;
  auto intern = [&](Kind kind, Wide value) {
    return SymBool(fits(value) ? context.intern(kind, narrow(value), node->operands())
                               : context.intern(Kind::Not, 0, operandOf(condition)));
  };
  switch (node->kind) {
  case Kind::AtLeast: return intern(Kind::AtMost, Wide(node->value) - 1);
  case Kind::AtMost: return intern(Kind::AtLeast, Wide(node->value) + 1);
  case Kind::Equal: return intern(Kind::NotEqual, node->value);
  case Kind::NotEqual: return intern(Kind::Equal, node->value);
  case Kind::Not: return node->boolAt(0);
  default: break;
  }
  // De Morgan's laws apply to small junctions only, so that negating never walks a large shared formula.
  constexpr int kMostLevels = 2;
  auto isShallow = [](const Node* part, int levels, auto& self) -> bool {
    if (part->kind != Kind::And && part->kind != Kind::Or) return true;
    return levels > 0 &&
           llvm::all_of(part->operands(), [&](const Operand& x) { return self(x.node, levels - 1, self); });
  };
  if ((node->kind != Kind::And && node->kind != Kind::Or) || !isShallow(node, kMostLevels, isShallow))
    return SymBool(context.intern(Kind::Not, 0, operandOf(condition)));
  llvm::SmallVector<Operand, 8> parts;
  for (const Operand& part : node->operands()) parts.push_back(operandOf(!boolOf(part)));
  return SymBool(context.intern(node->kind == Kind::And ? Kind::Or : Kind::And, 0, parts));
}

SymBool conjoin(SymBool a, SymBool b) { return join(Kind::And, a, b); }

SymBool disjoin(SymBool a, SymBool b) { return join(Kind::Or, a, b); }

}  // namespace metatrace::detail
