// Floor division and modulo. Each rewrite states its identity; `tests/symbolic` has Z3 check them all.

#include "bounds.h"
#include "polynomial.h"
#include "prover.h"
#include "rebuild.h"

namespace metatrace {
namespace detail {
namespace {

/// x  ==  d*quotient + remainder, where the quotient takes every term that d divides, and the remainder's constant
/// is in [0, d).
Division splitMultiples(SymInt x, int64_t d) {
  const Polynomial polynomial(x);
  SumBuilder quotient;
  SumBuilder remainder;
  for (const Operand& term : polynomial.terms()) {
    if (term.number % d == 0)
      quotient.addTerm(term.number / d, term.node);
    else
      remainder.addTerm(term.number, term.node);
  }
  quotient.addTerm(floorQuotient(polynomial.constant(), d), nullptr);
  remainder.addTerm(floorRemainder(polynomial.constant(), d), nullptr);
  return {quotient.finish(), remainder.finish()};
}

/// x // d  ==  k  if k*d <= x < (k + 1)*d for every x in range.
std::optional<int64_t> quotientFromRange(SymInt x, int64_t d) {
  const Interval quotient = floorDiv(intervalOf(x), Interval::point(d));
  return quotient.isPoint() ? std::optional(narrow(quotient.lo)) : std::nullopt;
}

/// (g*p + c) // (g*e)  ==  (p + c // g) // e  if g, e > 0. The divisor shrinks.
std::optional<SymInt> cancelContent(SymInt x, int64_t d) {
  const Polynomial polynomial(x);
  const int64_t g = narrow(gcd(polynomial.content(), d));
  if (g == 1) return std::nullopt;
  return floorDiv(divideByTerm(x - polynomial.constant(), g) + polynomial.constant() / g, d / g);
}

/// (x // a + r) // b  ==  (x + a*r) // (a*b)  if b > 0, for x and r of either sign.
/// Each use removes a division. It keeps a stack of strided convolutions one `//` deep.
std::optional<SymInt> mergeNestedDiv(SymInt numerator, int64_t b) {
  const Polynomial polynomial(numerator);
  for (const auto& [coefficient, atom] : polynomial.terms()) {
    if (coefficient != 1 || atom->kind != Kind::FloorDiv || atom->operands()[1].node) continue;
    const int64_t a = atom->operands()[1].number;
    try {
      return floorDiv(atom->intAt(0) + (numerator - SymInt(atom)) * a, SymInt(a) * b);
    } catch (const ShapeError&) {
      return std::nullopt;  // The merged form overflows 64 bits.
    }
  }
  return std::nullopt;
}

/// (-x) // d  ==  -((x + d - 1) // d)  if d > 0. It makes the first coefficient positive, and then no longer applies.
std::optional<SymInt> flipSign(SymInt x, int64_t d) {
  if (Polynomial(x).terms().front().number > 0) return std::nullopt;
  return -floorDiv(d - 1 - x, d);
}

/// If x == r (mod g) with 0 <= r < g, and g divides d, then (x + k) // d is the same for every k in [-r, g - r).
/// It moves the constant to the one value of that window that is nearest a multiple of d, and then no longer applies.
/// Where `h % 4 == 0` is known, it turns `(h + 3) // 4` into `h // 4`.
std::optional<SymInt> roundByCongruence(SymInt x, int64_t d) {
  const Congruence congruence = congruenceOf(x);
  const Wide g = gcd(congruence.modulus, d);
  if (g == 1) return std::nullopt;
  const int64_t constant = Polynomial(x).constant();
  const Wide first = constant - floorRemainder(congruence.remainder, g);
  const Wide chosen = first + g > d ? d : std::max<Wide>(first, 0);
  if (chosen == constant) return std::nullopt;
  return floorDiv(x + narrow(chosen - constant), d);
}

SymInt divideByConstant(Context& context, SymInt x, int64_t d) {
  const auto [whole, rest] = splitMultiples(x, d);
  if (auto known = quotientFromRange(rest, d)) return whole + *known;
  if (!formulaOf(rest)) return whole;
  for (auto rule : {cancelContent, flipSign, mergeNestedDiv, roundByCongruence})
    if (std::optional<SymInt> simpler = rule(rest, d)) return whole + *simpler;
  return whole + makeAtom(context, Kind::FloorDiv, {operandOf(rest), operandOf(SymInt(d))});
}

/// (c*p + r) % d  ==  (c'*p + r) % d  if c == c' (mod d), and (c*(y % m) + r) % d  ==  (c*y + r) % d  if d divides c*m.
/// Coefficients end in (-d/2, d/2], and the constant in [0, d).
SymInt reduceModulo(SymInt x, int64_t d) {
  const Polynomial polynomial(x);
  SumBuilder reduced;
  reduced.addTerm(floorRemainder(polynomial.constant(), d), nullptr);
  for (const auto& [coefficient, monomial] : polynomial.terms()) {
    Wide least = floorRemainder(coefficient, d);
    if (2 * least > d) least -= d;
    if (monomial->kind == Kind::Mod && !monomial->operands()[1].node && least * monomial->operands()[1].number % d == 0)
      reduced.add(monomial->intAt(0), least);
    else
      reduced.addTerm(least, monomial);
  }
  return reduced.finish();
}

SymInt moduloConstant(Context& context, SymInt x, int64_t d) {
  if (const Congruence congruence = congruenceOf(x); congruence.modulus % d == 0)
    return narrow(floorRemainder(congruence.remainder, d));
  if (auto known = quotientFromRange(x, d)) return x - SymInt(*known) * d;
  if (const SymInt reduced = reduceModulo(x, d); !reduced.isSameAs(x)) return mod(reduced, d);

  // (g*p + c) % (g*e)  ==  g*((p + c // g) % e) + c % g  if g, e > 0. The divisor shrinks.
  const Polynomial polynomial(x);
  const int64_t constant = polynomial.constant();
  if (const int64_t g = narrow(gcd(polynomial.content(), d)); g > 1)
    return g * mod(divideByTerm(x - constant, g) + constant / g, d / g) + constant % g;
  return makeAtom(context, Kind::Mod, {operandOf(x), operandOf(SymInt(d))});
}

struct Cancelled {
  SymInt factor, numerator, divisor;
};

/// x == f*numerator and d == f*divisor, for a factor f other than 1 that shows in both.
std::optional<Cancelled> cancelCommonFactor(SymInt x, SymInt d) {
  const Polynomial top(x);
  const Polynomial bottom(d);
  const Wide content = gcd(bottom.content(), bottom.constant());
  const Wide number = gcd(content, gcd(top.content(), top.constant()));
  const Node* monomial = gcdOfMonomials(commonMonomial(x), commonMonomial(d));
  if (number > 1 || monomial)
    return Cancelled{valueOfMonomial(monomial) * narrow(number), divideByTerm(x, number, monomial),
                     divideByTerm(d, number, monomial)};

  const SymInt core = divideByTerm(d, content, commonMonomial(d));
  if (!formulaOf(core) || core.isSameAs(d)) return std::nullopt;
  const Division division = dividePolynomials(x, core);
  if (!division.remainder.isSameAs(0)) return std::nullopt;
  return Cancelled{core, division.quotient, valueOfMonomial(commonMonomial(d)) * narrow(content)};
}

bool isProperRemainder(SymInt r, SymInt d) { return r.isSameAs(0) || (proves(r >= 0) && proves(r < d)); }

/// Both sides with learned equalities put in, if the division is then exact, so that it ends there.
std::optional<std::pair<SymInt, SymInt>> withEqualities(SymInt x, SymInt d) {
  const SymInt top = intOf(simplified(operandOf(x)));
  const SymInt bottom = intOf(simplified(operandOf(d)));
  if ((top.isSameAs(x) && bottom.isSameAs(d)) || bottom.isSameAs(0)) return std::nullopt;
  const bool ends = !formulaOf(bottom) || dividePolynomials(top, bottom).remainder.isSameAs(0);
  return ends ? std::optional(std::pair(top, bottom)) : std::nullopt;
}

/// (q*d + r) // d  ==  q + r // d, which is q if 0 <= r < d: exact division resolves `reshape(-1)`.
/// (f*x) // (f*d)  ==  x // d  if f != 0. The divisor loses a factor.
SymInt divideByFormula(Context& context, SymInt x, SymInt d) {
  const auto [quotient, remainder] = dividePolynomials(x, d);
  if (isProperRemainder(remainder, d)) return quotient;
  if (auto simpler = withEqualities(x, d)) return floorDiv(simpler->first, simpler->second);
  if (auto cancelled = cancelCommonFactor(x, d)) return floorDiv(cancelled->numerator, cancelled->divisor);
  return makeAtom(context, Kind::FloorDiv, {operandOf(x), operandOf(d)});
}

/// (q*d + r) % d  ==  r  if 0 <= r < d, and (f*x) % (f*d)  ==  f*(x % d)  if f != 0.
SymInt moduloFormula(Context& context, SymInt x, SymInt d) {
  const SymInt remainder = dividePolynomials(x, d).remainder;
  if (isProperRemainder(remainder, d)) return remainder;
  if (auto simpler = withEqualities(x, d)) return mod(simpler->first, simpler->second);
  if (auto cancelled = cancelCommonFactor(x, d))
    return cancelled->factor * mod(cancelled->numerator, cancelled->divisor);
  return makeAtom(context, Kind::Mod, {operandOf(x), operandOf(d)});
}

Context* contextOfDivision(SymInt x, SymInt d) {
  if (d.isSameAs(0)) throw ShapeError("a size is divided by zero");
  return commonContext(x.node(), d.node());
}

}  // namespace
}  // namespace detail

SymInt floorDiv(SymInt numerator, SymInt divisor) {
  using namespace detail;
  if (divisor.isSameAs(1)) return numerator;
  Context* context = contextOfDivision(numerator, divisor);
  if (!context) return narrow(floorQuotient(literalOf(numerator), literalOf(divisor)));
  return intOf(context->remembered(Operation::FloorDiv, numerator, divisor, [&] {
    if (formulaOf(divisor)) return operandOf(divideByFormula(*context, numerator, divisor));
    const int64_t d = literalOf(divisor);
    return operandOf(d < 0 ? floorDiv(-numerator, -divisor) : divideByConstant(*context, numerator, d));
  }));
}

SymInt mod(SymInt numerator, SymInt divisor) {
  using namespace detail;
  Context* context = contextOfDivision(numerator, divisor);
  if (!context) return narrow(floorRemainder(literalOf(numerator), literalOf(divisor)));
  return intOf(context->remembered(Operation::Mod, numerator, divisor, [&] {
    if (formulaOf(divisor)) return operandOf(moduloFormula(*context, numerator, divisor));
    const int64_t d = literalOf(divisor);
    return operandOf(d < 0 ? -mod(-numerator, -divisor) : moduloConstant(*context, numerator, d));
  }));
}

SymInt ceilDiv(SymInt numerator, SymInt divisor) {
  if (!divisor.isConstant() && detail::proves(divisor > 0)) return floorDiv(numerator + divisor - 1, divisor);
  return -floorDiv(-numerator, divisor);
}

}  // namespace metatrace
