#include "polynomial.h"

#include "bounds.h"

#include <llvm/ADT/STLExtras.h>

#include <algorithm>

namespace metatrace::detail {
namespace {

using Operands = llvm::SmallVector<Operand, 8>;

/// Long division gives up after this many steps beyond one for each term of the numerator.
constexpr size_t kSpareDivisionSteps = 64;

bool createdBefore(const Operand& a, const Operand& b) { return a.node->id < b.node->id; }

const Node* monomialOf(llvm::ArrayRef<Operand> factors) {
  if (factors.empty()) return nullptr;
  if (factors.size() == 1 && factors[0].number == 1) return factors[0].node;
  return factors[0].node->context->intern(Kind::Product, 0, factors);
}

/// Graded lexicographic order, which multiplication preserves, as long division needs.
bool precedes(const Node* a, const Node* b) {
  const Monomial left(a);
  const Monomial right(b);
  if (left.degree() != right.degree()) return left.degree() < right.degree();
  for (auto [x, y] : llvm::zip(left.factors(), right.factors())) {
    if (x.node != y.node) return x.node->id > y.node->id;
    if (x.number != y.number) return x.number < y.number;
  }
  return false;
}

Operand leadingTerm(SymInt value) {
  const Polynomial polynomial(value);
  return std::ranges::max(polynomial.terms(),
                          [](const Operand& a, const Operand& b) { return precedes(a.node, b.node); });
}

/// Adds to `quotient` each term of `numerator` that `divisor` divides, and returns the other terms.
SymInt divideTermwise(SymInt numerator, Operand divisor, SumBuilder& quotient) {
  const Polynomial polynomial(numerator);
  SumBuilder rest;
  rest.addTerm(polynomial.constant(), nullptr);
  for (const Operand& term : polynomial.terms()) {
    auto monomial = Wide(term.number) % divisor.number == 0 ? divideMonomials(term.node, divisor.node) : std::nullopt;
    if (monomial)
      quotient.addTerm(Wide(term.number) / divisor.number, *monomial);
    else
      rest.addTerm(term.number, term.node);
  }
  return rest.finish();
}

}  // namespace

Wide Polynomial::content() const {
  Wide result = 0;
  for (const Operand& term : terms()) result = gcd(result, term.number);
  return result;
}

int64_t Monomial::powerOf(const Node* atom) const {
  for (const Operand& factor : factors())
    if (factor.node == atom) return factor.number;
  return 0;
}

int64_t Monomial::degree() const {
  int64_t result = 0;
  for (const Operand& factor : factors()) result += factor.number;
  return result;
}

void SumBuilder::addTerm(Wide coefficient, const Node* monomial) {
  if (!monomial)
    constant_ += narrow(coefficient);
  else if (coefficient != 0)
    terms_.push_back({narrow(coefficient), monomial});
}

void SumBuilder::add(SymInt value, Wide scale) {
  const Polynomial polynomial(value);
  for (const Operand& term : polynomial.terms()) addTerm(scale * term.number, term.node);
  addTerm(scale * polynomial.constant(), nullptr);
}

void SumBuilder::combine() {
  // Often a few terms are added to a long sum. Merging allocates, so a short one is sorted whole.
  constexpr ptrdiff_t kLongSum = 32;
  Operand* const rest = std::ranges::is_sorted_until(terms_, createdBefore);
  if (rest != terms_.end()) {
    Operand* const unsorted = rest - terms_.begin() < kLongSum ? terms_.begin() : rest;
    llvm::sort(unsorted, terms_.end(), createdBefore);
    std::ranges::inplace_merge(terms_.begin(), unsorted, terms_.end(), createdBefore);
  }
  size_t kept = 0;
  for (size_t i = 0; i < terms_.size();) {
    const Node* monomial = terms_[i].node;
    Wide coefficient = 0;
    for (; i < terms_.size() && terms_[i].node == monomial; ++i) coefficient += terms_[i].number;
    if (coefficient != 0) terms_[kept++] = {narrow(coefficient), monomial};
  }
  terms_.resize(kept);
}

/// x % d  ==  x - d*(x // d), applied where the sum gets shorter, so it terminates.
/// It turns padding to a multiple, `h + (-h) % 4`, into `4*((h + 3) // 4)`.
bool SumBuilder::absorbRemainder() {
  if (terms_.size() < 2) return false;
  for (size_t i = 0; i < terms_.size(); ++i) {
    const auto [coefficient, atom] = terms_[i];
    if (atom->kind != Kind::Mod) continue;
    SumBuilder expanded = *this;
    expanded.terms_.erase(expanded.terms_.begin() + i);
    try {
      expanded.add(atom->intAt(0), coefficient);
      expanded.add(atom->intAt(1) * floorDiv(atom->intAt(0), atom->intAt(1)), -Wide(coefficient));
      expanded.combine();
    } catch (const ShapeError&) {
      continue;  // A coefficient overflowed, so the remainder stays.
    }
    if (expanded.terms_.size() >= terms_.size()) continue;
    *this = std::move(expanded);
    return true;
  }
  return false;
}

SymInt SumBuilder::finish() {
  combine();
  while (absorbRemainder()) continue;
  if (terms_.empty()) return narrow(constant_);
  if (terms_.size() == 1 && terms_[0].number == 1 && constant_ == 0) return SymInt(terms_[0].node);
  return SymInt(terms_[0].node->context->intern(Kind::Sum, narrow(constant_), terms_));
}

const Node* multiplyMonomials(const Node* a, const Node* b) {
  if (!a || !b) return a ? a : b;
  const Monomial left(a);
  const Monomial right(b);
  Operands factors(left.factors().begin(), left.factors().end());
  for (const Operand& factor : right.factors()) {
    auto* place = llvm::lower_bound(factors, factor, createdBefore);
    if (place != factors.end() && place->node == factor.node)
      place->number += factor.number;
    else
      factors.insert(place, factor);
  }
  return monomialOf(factors);
}

std::optional<const Node*> divideMonomials(const Node* a, const Node* b) {
  const Monomial numerator(a);
  const Monomial divisor(b);
  for (const Operand& factor : divisor.factors())
    if (numerator.powerOf(factor.node) < factor.number) return std::nullopt;
  Operands factors;
  for (const Operand& factor : numerator.factors())
    if (int64_t power = factor.number - divisor.powerOf(factor.node)) factors.push_back({power, factor.node});
  return monomialOf(factors);
}

const Node* gcdOfMonomials(const Node* a, const Node* b) {
  const Monomial left(a);
  Operands factors;
  for (const Operand& factor : left.factors())
    if (int64_t power = std::min(factor.number, Monomial(b).powerOf(factor.node)))
      factors.push_back({power, factor.node});
  return monomialOf(factors);
}

const Node* commonMonomial(SymInt value) {
  const Polynomial polynomial(value);
  if (polynomial.constant() != 0 || polynomial.terms().empty()) return nullptr;
  const Node* common = polynomial.terms().front().node;
  for (const Operand& term : polynomial.terms().drop_front()) common = gcdOfMonomials(common, term.node);
  return common;
}

SymInt divideByTerm(SymInt value, Wide coefficient, const Node* monomial) {
  const Polynomial polynomial(value);
  SumBuilder result;
  for (const Operand& term : polynomial.terms())
    result.addTerm(term.number / coefficient, monomial ? *divideMonomials(term.node, monomial) : term.node);
  result.addTerm(polynomial.constant() / coefficient, nullptr);
  return result.finish();
}

Division dividePolynomials(SymInt numerator, SymInt divisor) {
  const Operand leading = leadingTerm(divisor);
  SumBuilder quotient;
  if (const Polynomial terms(divisor); terms.terms().size() == 1 && terms.constant() == 0) {
    const SymInt remainder = divideTermwise(numerator, leading, quotient);
    return {quotient.finish(), remainder};
  }
  SymInt remainder = numerator;
  for (size_t steps = Polynomial(numerator).terms().size() + kSpareDivisionSteps; steps > 0; --steps) {
    if (!formulaOf(remainder)) break;
    const Operand term = leadingTerm(remainder);
    const auto monomial = divideMonomials(term.node, leading.node);
    if (!monomial || Wide(term.number) % leading.number != 0) break;
    const SymInt part = valueOfMonomial(*monomial) * narrow(Wide(term.number) / leading.number);
    quotient.add(part);
    remainder -= part * divisor;
  }
  return {quotient.finish(), remainder};
}

Scaled splitPrimitive(SymInt value) {
  const Polynomial polynomial(value);
  const llvm::ArrayRef<Operand> terms = polynomial.terms();
  if (terms.size() == 1) return {terms[0].node, terms[0].number, polynomial.constant()};
  const Wide scale = terms[0].number < 0 ? -polynomial.content() : polynomial.content();
  Operands scaled;
  for (const Operand& term : terms) scaled.push_back({narrow(term.number / scale), term.node});
  return {value.node()->context->intern(Kind::Sum, 0, scaled), scale, polynomial.constant()};
}

std::optional<Linear> splitLinear(SymInt value, const Node* atom) {
  const Polynomial polynomial(value);
  for (const Operand& term : polynomial.terms())
    if (Monomial(term.node).powerOf(atom) > 1) return std::nullopt;
  SumBuilder slope;
  const SymInt rest = divideTermwise(value, {1, atom}, slope);
  return Linear{slope.finish(), rest};
}

llvm::SmallVector<const Node*, 8> atomsOf(SymInt value) {
  const Polynomial polynomial(value);
  llvm::SmallVector<const Node*, 8> atoms;
  for (const Operand& term : polynomial.terms()) {
    const Monomial monomial(term.node);
    for (const Operand& factor : monomial.factors()) atoms.push_back(factor.node);
  }
  llvm::sort(atoms, [](const Node* a, const Node* b) { return a->id > b->id; });
  atoms.erase(std::unique(atoms.begin(), atoms.end()), atoms.end());
  return atoms;
}

SymInt makeAtom(Context& context, Kind kind, llvm::ArrayRef<Operand> operands) {
  const SymInt atom(context.intern(kind, 0, operands));
  const Interval interval = intervalOf(atom);
  return interval.isPoint() ? SymInt(narrow(interval.lo)) : atom;
}

SymInt makeExtremum(Context& context, Kind kind, llvm::ArrayRef<SymInt> values) {
  llvm::SmallVector<Operand, 4> operands;
  for (const SymInt value : values) operands.push_back(operandOf(value));
  auto rank = [](const Operand& operand) {
    return std::pair(operand.node ? operand.node->id : UINT32_MAX, operand.number);
  };
  llvm::sort(operands, [&](const Operand& x, const Operand& y) { return rank(x) < rank(y); });
  return makeAtom(context, kind, operands);
}

}  // namespace metatrace::detail
