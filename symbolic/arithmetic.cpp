// Sums, products and powers of SymInt.

#include "polynomial.h"

namespace metatrace {
namespace detail {
namespace {

/// A product that would have more terms, or a higher degree, keeps its factors in parentheses. That bounds the work
/// of one multiplication, so repeated squaring does not grow exponentially.
constexpr size_t kMostProductTerms = 256;
constexpr int64_t kHighestDegree = 64;

SymInt addScaled(Operation operation, SymInt a, SymInt b, int scale) {
  if (b.isSameAs(0)) return a;
  Context* context = commonContext(a.node(), b.node());
  if (!context) return narrow(literalOf(a) + Wide(scale) * literalOf(b));
  return intOf(context->remembered(operation, a, b, [&] {
    SumBuilder result;
    result.add(a);
    result.add(b, scale);
    return operandOf(result.finish());
  }));
}

size_t countTerms(const Polynomial& polynomial) { return polynomial.terms().size() + (polynomial.constant() ? 1 : 0); }

int64_t degreeOf(const Polynomial& polynomial) {
  int64_t degree = 0;
  for (const Operand& term : polynomial.terms()) degree = std::max(degree, Monomial(term.node).degree());
  return degree;
}

SymInt grouped(SymInt value) {
  const bool isCompound = nodeOfKind(value, Kind::Sum) || nodeOfKind(value, Kind::Product);
  return isCompound ? SymInt(value.node()->context->intern(Kind::Group, 0, operandOf(value))) : value;
}

SymInt multiplyOut(SymInt a, SymInt b) {
  const Polynomial left(a);
  const Polynomial right(b);
  const size_t leftTerms = countTerms(left);
  const size_t rightTerms = countTerms(right);
  const bool isTooLong = leftTerms > 1 && rightTerms > 1 && leftTerms * rightTerms > kMostProductTerms;
  if (formulaOf(a) && formulaOf(b) && (isTooLong || degreeOf(left) + degreeOf(right) > kHighestDegree))
    return SymInt(multiplyMonomials(grouped(a).node(), grouped(b).node()));

  SumBuilder result;
  for (const Operand& x : left.terms()) {
    for (const Operand& y : right.terms()) result.addTerm(Wide(x.number) * y.number, multiplyMonomials(x.node, y.node));
    result.addTerm(Wide(x.number) * right.constant(), x.node);
  }
  result.add(b, left.constant());
  return result.finish();
}

}  // namespace

SymInt add(SymInt a, SymInt b) { return a.isSameAs(0) ? b : addScaled(Operation::Add, a, b, 1); }

SymInt subtract(SymInt a, SymInt b) { return a.isSameAs(b) ? SymInt() : addScaled(Operation::Subtract, a, b, -1); }

SymInt multiply(SymInt a, SymInt b) {
  if (a.isSameAs(1) || b.isSameAs(0)) return b;
  if (b.isSameAs(1) || a.isSameAs(0)) return a;
  Context* context = commonContext(a.node(), b.node());
  if (!context) return narrow(Wide(literalOf(a)) * literalOf(b));
  return intOf(context->remembered(Operation::Multiply, a, b, [&] { return operandOf(multiplyOut(a, b)); }));
}

}  // namespace detail

SymInt pow(SymInt base, int64_t exponent) {
  if (exponent < 0) throw InputError("an integer cannot be raised to a negative power");
  if (exponent <= 1) return exponent == 0 ? SymInt(1) : base;
  const SymInt root = pow(base, exponent / 2);
  return exponent % 2 == 0 ? root * root : root * root * base;
}

SymInt sum(std::span<const SymInt> terms) {
  if (terms.size() == 2) return terms[0] + terms[1];
  detail::SumBuilder result;
  for (SymInt term : terms) result.add(term);
  return result.finish();
}

}  // namespace metatrace
