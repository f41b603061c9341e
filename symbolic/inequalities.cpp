// To show p >= 0, in order of cost: read its interval; shift each atom to start at 0 and read the signs; replace its
// newest atom by a bound on it; subtract a learned inequality that cancels one of its terms.

#include "inequalities.h"

#include "bounds.h"
#include "numeric.h"
#include "polynomial.h"

#include <llvm/ADT/STLExtras.h>

namespace metatrace::detail {
namespace {

constexpr size_t kMostAtoms = 16;
/// A long polynomial costs more steps, so that the budget bounds the work.
constexpr size_t kTermsPerStep = 6;
constexpr size_t kMostRelationsTried = 64;
constexpr int kLongestChainOfRelations = 2;

bool search(SymInt p, int relationsLeft);

/// Includes what was learned about the value's primitive part.
Interval knownInterval(SymInt value) {
  if (!formulaOf(value) || value.node()->context->relations.empty()) return intervalOf(value);
  const auto [primitive, scale, offset] = splitPrimitive(value);
  return intersect(intervalOf(value),
                   intervalOf(SymInt(primitive)) * Interval::point(narrow(scale)) + Interval::point(offset));
}

/// The value at the example, where the example is a point that the facts allow.
std::optional<int64_t> witness(SymInt value) {
  if (!value.node()->context->exampleSatisfiesFacts) return std::nullopt;
  const Number example = exampleOf(operandOf(value));
  return example.isDefined ? std::optional(example.integer) : std::nullopt;
}

/// With every atom written as its lower bound plus something non-negative, is no coefficient negative?
/// It shows `h*w - 2*h - 2*w + 4 >= 1` for h, w >= 3, where the interval has no lower bound.
bool hasOnlyPositiveShiftedTerms(SymInt p, llvm::ArrayRef<const Node*> atoms) {
  auto hasFloor = [](const Node* atom) { return intervalOf(SymInt(atom)).hasLo(); };
  const Polynomial polynomial(p);
  auto isProduct = [](const Operand& term) { return term.node->kind == Kind::Product; };
  if (llvm::none_of(polynomial.terms(), isProduct) || !llvm::all_of(atoms, hasFloor)) return false;

  // A monomial in the shifted atoms is keyed by four bits of power for each.
  constexpr size_t kMostTerms = 512;
  llvm::SmallVector<std::pair<uint64_t, Wide>, 32> terms{{0, polynomial.constant()}};
  for (const Operand& term : polynomial.terms()) {
    const size_t first = terms.size();
    terms.emplace_back(0, term.number);
    const Monomial monomial(term.node);
    if (monomial.degree() > 15) return false;
    for (const auto& [exponent, atom] : monomial.factors()) {
      const uint64_t unit = uint64_t{1} << (4 * (llvm::find(atoms, atom) - atoms.begin()));
      const Wide floor = intervalOf(SymInt(atom)).lo;
      for (int64_t i = 0; i < exponent && terms.size() <= kMostTerms; ++i) {
        for (size_t k = first, end = terms.size(); k < end; ++k) {
          if (floor != 0) terms.emplace_back(uint64_t{terms[k].first}, narrow(terms[k].second * floor));
          terms[k].first += unit;
        }
      }
    }
    if (terms.size() > kMostTerms) return false;
  }
  llvm::sort(terms, llvm::less_first());
  for (size_t i = 0; i < terms.size();) {
    Wide coefficient = 0;
    for (const uint64_t key = terms[i].first; i < terms.size() && terms[i].first == key; ++i)
      coefficient += terms[i].second;
    if (coefficient < 0) return false;
  }
  return true;
}

/// Eliminates one atom from `slope * atom + rest >= 0`.
class Elimination {
public:
  Elimination(const Node* atom, Linear linear, int relationsLeft)
      : atom_(atom), slope_(linear.slope), rest_(linear.rest), relationsLeft_(relationsLeft) {}

  bool succeeds() {
    switch (atom_->kind) {
    case Kind::FloorDiv: return throughQuotient() || throughInterval();
    case Kind::Mod: return throughInterval() || throughRemainder();
    case Kind::Min:
    case Kind::Max: return throughExtremum() || throughInterval();
    case Kind::Select: return holdsAt(atom_->intAt(1)) && holdsAt(atom_->intAt(2));
    default: return throughInterval();
    }
  }

private:
  bool holds(SymInt p) const { return search(p, relationsLeft_); }
  bool holdsAt(SymInt value) const { return holds(slope_ * value + rest_); }

  /// 1 or -1 if the slope keeps to that side of 0, else 0.
  int sign() {
    if (!sign_) sign_ = holds(slope_) ? 1 : holds(-slope_) ? -1 : 0;
    return *sign_;
  }

  /// A linear function is least at an end of the interval.
  bool throughInterval() {
    const Interval interval = intervalOf(SymInt(atom_));
    auto holdsAtEnd = [&](Wide end) { return fits(end) && holdsAt(narrow(end)); };
    if (sign() != 0) return holdsAtEnd(sign() > 0 ? interval.lo : interval.hi);
    return holdsAtEnd(interval.lo) && holdsAtEnd(interval.hi);
  }

  /// d*(x // d)  ==  x - r, with 0 <= r < d. Since p is an integer, d*p + d - 1 >= 0 is enough.
  bool throughQuotient() {
    const SymInt x = atom_->intAt(0);
    const SymInt d = atom_->intAt(1);
    if (!holds(d - 1)) return false;
    const Interval r = intervalOf(mod(x, d));
    auto holdsWith = [&](SymInt remainder) { return holds(slope_ * (x - remainder) + d * rest_ + d - 1); };
    if (r.isPoint()) return holdsWith(narrow(r.lo));
    if (sign() < 0) return holdsWith(narrow(std::max<Wide>(r.lo, 0)));
    return sign() > 0 && holdsWith(d.isConstant() ? SymInt(narrow(r.hi)) : d - 1);
  }

  /// 0 <= x % d < d  if d > 0, and x % d <= x  if x >= 0 too.
  bool throughRemainder() {
    const SymInt x = atom_->intAt(0);
    const SymInt d = atom_->intAt(1);
    if (sign() >= 0 || !holds(d - 1)) return false;
    return (!d.isConstant() && holdsAt(d - 1)) || (holds(x) && holdsAt(x));
  }

  /// The atom is one of its operands. Where a larger maximum, or a smaller minimum, only helps, any one will do.
  bool throughExtremum() {
    auto holdsAtOperand = [&](const Operand& operand) { return holdsAt(intOf(operand)); };
    if (sign() == (atom_->kind == Kind::Max ? 1 : -1)) return llvm::any_of(atom_->operands(), holdsAtOperand);
    return llvm::all_of(atom_->operands(), holdsAtOperand);
  }

  const Node* atom_;
  SymInt slope_, rest_;
  int relationsLeft_;
  std::optional<int> sign_;
};

/// If f >= 0 is known and m >= 0, then |c|*p - |k|*m*f >= 0 is enough. The multiple m*f cancels a term of p.
bool followsFromRelation(SymInt p, const Node* relation, int relationsLeft) {
  const Polynomial polynomial(p);
  for (const auto& [k, monomial] : polynomial.terms()) {
    if (relation->context->steps <= 0) return false;
    for (const auto& [c, part] : relation->operands()) {
      const std::optional<const Node*> m = divideMonomials(monomial, part);
      if (!m || intervalOf(valueOfMonomial(*m)).lo < 0) continue;
      const Interval known = relation->learned.interval;
      const bool fromBelow = (k > 0) == (c > 0);
      if (!fits(fromBelow ? known.lo : known.hi)) continue;
      const SymInt f = fromBelow ? SymInt(relation) - narrow(known.lo) : narrow(known.hi) - SymInt(relation);
      const int64_t scale = narrow(magnitude(c));
      if (search(p * scale + (scale - 1) - valueOfMonomial(*m) * f * narrow(magnitude(k)), relationsLeft - 1))
        return true;
    }
  }
  return false;
}

bool mayHold(const Node* sum, const Node* symbol) {
  auto mayBe = [&](const Operand& factor) { return factor.node == symbol || factor.node->kind != Kind::Symbol; };
  return sum->id > symbol->id && llvm::any_of(sum->operands(), [&](const Operand& term) {
           return llvm::any_of(Monomial(term.node).factors(), mayBe);
         });
}

bool search(SymInt p, int relationsLeft) {
  const Interval interval = knownInterval(p);
  if (interval.lo >= 0) return true;
  if (interval.hi < 0) return false;
  Context& context = *p.node()->context;
  if (witness(p).value_or(0) < 0) return false;
  context.steps -= 1 + static_cast<int>(Polynomial(p).terms().size() / kTermsPerStep);
  if (context.steps <= 0) return false;

  const auto atoms = atomsOf(p);
  if (atoms.size() > kMostAtoms) return false;
  if (hasOnlyPositiveShiftedTerms(p, atoms)) return true;

  const auto* const compound = llvm::find_if(atoms, [](const Node* atom) { return atom->kind != Kind::Symbol; });
  const Node* newest = compound != atoms.end() ? *compound : atoms.front();
  const std::optional<Linear> linear = splitLinear(p, newest);
  if (linear && Elimination(newest, *linear, relationsLeft).succeeds()) return true;

  if (relationsLeft == 0) return false;
  const auto recent = llvm::ArrayRef<const Node*>(context.relations).take_back(kMostRelationsTried);
  // Eliminating a symbol that no relation holds loses nothing, and the relations were tried on what it left.
  if (linear && compound == atoms.end() &&
      llvm::none_of(recent, [&](const Node* relation) { return mayHold(relation, newest); }))
    return false;
  return llvm::any_of(recent, [&](const Node* relation) { return followsFromRelation(p, relation, relationsLeft); });
}

/// Multiplies p by d and puts x - r for d*(x // d), for a quotient whose remainder r is known. It keeps p's zeros.
std::optional<SymInt> clearExactQuotient(SymInt p) {
  for (const Node* atom : atomsOf(p)) {
    if (atom->kind != Kind::FloorDiv) continue;
    const SymInt x = atom->intAt(0);
    const SymInt d = atom->intAt(1);
    const SymInt r = mod(x, d);
    const std::optional<Linear> linear = r.isConstant() ? splitLinear(p, atom) : std::nullopt;
    if (linear && !intervalOf(d).contains(0)) return linear->slope * (x - r) + d * linear->rest;
  }
  return std::nullopt;
}

}  // namespace

bool provesNonNegative(SymInt value) { return search(value, kLongestChainOfRelations); }

bool provesZero(SymInt value) {
  if (!formulaOf(value)) return value.isSameAs(0);
  if (witness(value).value_or(0) != 0 || --value.node()->context->steps <= 0) return false;
  if (const std::optional<SymInt> cleared = clearExactQuotient(value); cleared && provesZero(*cleared)) return true;
  return provesNonNegative(value) && provesNonNegative(-value);
}

}  // namespace metatrace::detail
