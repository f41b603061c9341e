#include "learning.h"

#include "bounds.h"
#include "conditions.h"
#include "metatrace/symbolic/substitution.h"
#include "numeric.h"
#include "polynomial.h"
#include "rebuild.h"

#include <llvm/ADT/STLExtras.h>

namespace metatrace::detail {
namespace {

/// How many steps of consequence one fact is followed. Stopping early only loses knowledge.
constexpr int kLongestInference = 8;

void absorb(SymBool condition, int levels);
void absorbCongruence(SymInt value, Congruence known);

void absorbWithin(SymInt value, Interval interval, int levels) {
  if (fits(interval.lo)) absorb(value >= narrow(interval.lo), levels);
  if (fits(interval.hi)) absorb(value <= narrow(interval.hi), levels);
}

/// What bounds on a node say about its operands.
void passInwards(const Node* node, Interval interval, int levels) {
  if (node->kind == Kind::Min || node->kind == Kind::Max) {
    if (node->kind == Kind::Min) interval.hi = Interval::kInfinity;
    if (node->kind == Kind::Max) interval.lo = -Interval::kInfinity;
    for (const Operand& operand : node->operands()) absorbWithin(intOf(operand), interval, levels);
  } else if (node->kind == Kind::FloorDiv && !node->operands()[1].node) {
    const int64_t d = node->operands()[1].number;
    absorbWithin(node->intAt(0), interval * Interval::point(d) + Interval{0, d - 1}, levels);
  } else if (node->kind == Kind::Mod && !node->operands()[1].node) {
    if (const Interval left = intervalOf(SymInt(node)); left.isPoint())
      absorbCongruence(node->intAt(0), Congruence::of(node->operands()[1].number, left.lo));
  } else if (node->kind == Kind::Product && interval.lo >= 1) {
    for (const Operand& factor : node->operands()) absorb(SymInt(factor.node) != 0, levels);
  }
}

void narrowTo(const Node* node, Interval interval, int levels) {
  Context& context = *node->context;
  const Interval before = node->learned.interval;
  if (intersect(before, interval) == before) return;
  if (node->kind == Kind::Sum && before == Interval()) context.relations.push_back(node);
  context.learnAbout(node).interval = intersect(before, interval);
  passInwards(node, interval, levels);
}

/// x // d == r (mod m)  and  x == s (mod d), with 0 <= s < d, give  x == d*r + s (mod d*m).
void passCongruenceInwards(const Node* quotient, Congruence congruence) {
  if (quotient->operands()[1].node) return;
  const Congruence d = Congruence::point(quotient->operands()[1].number);
  if (const Congruence ofNumerator = congruenceOf(quotient->intAt(0)); ofNumerator.modulus % d.remainder == 0)
    absorbCongruence(quotient->intAt(0),
                     congruence * d + Congruence::point(narrow(floorRemainder(ofNumerator.remainder, d.remainder))));
}

/// ±p + c == r (mod m)  gives  p == ±(r - c) (mod m).
void absorbCongruence(SymInt value, Congruence known) {
  const auto [primitive, scale, offset] = splitPrimitive(value);
  if (magnitude(scale) != 1) return;
  const Congruence congruence = Congruence::of(known.modulus, scale * (Wide(known.remainder) - offset));
  Learned& learned = primitive->context->learnAbout(primitive);
  learned.congruence = intersect(learned.congruence, congruence);

  // p == m*(p // m) + r  if p == r (mod m). For a quotient p, the merged quotient p // m does not hold p, so it can
  // replace it. That cancels `(h // 4) // (h // 16)` once windows of 4 are known to tile `h // 4`.
  if (primitive->kind != Kind::FloorDiv || learned.replacement || congruence.modulus <= 1) return;
  const SymInt coarser = floorDiv(SymInt(primitive), congruence.modulus);
  if (coarser.isInline() || coarser.node()->depth <= primitive->depth)
    primitive->context->learnAbout(primitive).replacement = coarser * congruence.modulus + congruence.remainder;
  passCongruenceInwards(primitive, congruence);
}

/// Solves `zero == 0` for an atom that stands alone in it with coefficient 1 or -1. A symbol that depends on data goes
/// first, and nothing else is ever replaced by a formula that holds one.
std::optional<std::pair<const Node*, SymInt>> solveForAtom(SymInt zero) {
  const auto atoms = atomsOf(zero);
  for (const Node* atom : atoms) {
    if (atom->dependsOnData != zero.node()->dependsOnData || atom->learned.replacement) continue;
    if (atom->kind != Kind::Symbol && atom != atoms.front()) continue;
    const std::optional<Linear> linear = splitLinear(zero, atom);
    if (!linear || !(linear->slope.isSameAs(1) || linear->slope.isSameAs(-1))) continue;
    const SymInt solution = -linear->rest * linear->slope;
    if (llvm::none_of(freeSymbols(solution), [&](SymInt symbol) { return symbol.node() == atom; }))
      return std::pair(atom, solution);
  }
  return std::nullopt;
}

void absorbEqual(const Node* node, int64_t value, int levels) {
  if (node->kind == Kind::Sum) {
    const SymInt zero = intOf(simplified(operandOf(SymInt(node) - value)));
    if (const auto solved = formulaOf(zero) ? solveForAtom(zero) : std::nullopt) {
      const auto [atom, solution] = *solved;
      const Interval ofAtom = intervalOf(SymInt(atom));
      narrowTo(atom, intervalOf(solution), levels);
      absorbWithin(solution, ofAtom, levels);
      node->context->learnAbout(atom).replacement = solution;
    }
  }
  narrowTo(node, Interval::point(value), levels);
}

void absorbNotEqual(const Node* node, int64_t value, int levels) {
  const Interval interval = intervalOf(SymInt(node));
  if (interval.lo == value || interval.hi == value) {
    const Interval rest = interval.lo == value ? Interval::covering(Wide(value) + 1, Interval::kInfinity)
                                               : Interval::covering(-Interval::kInfinity, Wide(value) - 1);
    if (const Interval left = intersect(interval, rest); left.isPoint())
      absorbEqual(node, narrow(left.lo), levels);
    else
      narrowTo(node, rest, levels);
  } else if (node->kind == Kind::Product && value == 0) {
    for (const Operand& factor : node->operands()) absorb(SymInt(factor.node) != 0, levels);
  }
}

void absorb(SymBool condition, int levels) {
  const Node* node = condition.node();
  if (!node || node->learned.truth == Truth::True || levels-- == 0) return;
  Context& context = *node->context;
  context.learnAbout(node).truth = Truth::True;
  context.learnAbout((!condition).node()).truth = Truth::False;

  const Node* operand = node->operands()[0].node;
  switch (node->kind) {
  case Kind::AtLeast: return narrowTo(operand, {node->value, Interval::kInfinity}, levels);
  case Kind::AtMost: return narrowTo(operand, {-Interval::kInfinity, node->value}, levels);
  case Kind::Equal: return absorbEqual(operand, node->value, levels);
  case Kind::NotEqual: return absorbNotEqual(operand, node->value, levels);
  case Kind::And:
    for (const Operand& part : node->operands()) absorb(boolOf(part), levels);
    return;
  default: return;
  }
}

}  // namespace

void learn(SymBool condition) {
  if (condition.isConstant()) return;
  const Number example = exampleOf(operandOf(condition));
  if (!example.isDefined || example.integer == 0) condition.node()->context->exampleSatisfiesFacts = false;
  try {
    absorb(condition, kLongestInference);
  } catch (const Error&) {
    return;  // A consequence overflowed, so it stays unlearned.
  }
}

}  // namespace metatrace::detail
