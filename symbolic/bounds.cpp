#include "bounds.h"

#include "context.h"
#include "numeric.h"

#include <cmath>

namespace metatrace::detail {
namespace {

struct Bounds {
  Interval interval;
  Congruence congruence;
};

Bounds boundsOf(SymInt value);

Bounds exactly(int64_t value) { return {Interval::point(value), Congruence::point(value)}; }

Interval roundedIntervalOf(const Node* node) {
  const FloatInterval interval = floatIntervalOf(node->floatAt(0));
  const Number lo = applyFloat(node->kind, interval.lo, 0);
  const Number hi = applyFloat(node->kind, interval.hi, 0);
  return {lo.isDefined ? lo.integer : -Interval::kInfinity, hi.isDefined ? hi.integer : Interval::kInfinity};
}

Bounds boundsOfSum(const Node* node) {
  Bounds result = exactly(node->value);
  for (const auto& [coefficient, monomial] : node->operands()) {
    const Bounds term = boundsOf(SymInt(monomial));
    result = {result.interval + term.interval * Interval::point(coefficient),
              result.congruence + term.congruence * Congruence::point(coefficient)};
  }
  return result;
}

Bounds boundsOfProduct(const Node* node) {
  Bounds result = exactly(1);
  for (const auto& [exponent, atom] : node->operands()) {
    const Bounds factor = boundsOf(SymInt(atom));
    result.interval = result.interval * power(factor.interval, exponent);
    for (int64_t i = 0; i < exponent; ++i) result.congruence = result.congruence * factor.congruence;
  }
  return result;
}

/// For a node whose value is one of its integer operands.
Bounds boundsOfChoice(const Node* node) {
  const llvm::ArrayRef<Operand> choices = node->operands().drop_front(node->kind == Kind::Select ? 1 : 0);
  Bounds result = boundsOf(intOf(choices.front()));
  for (const Operand& choice : choices.drop_front()) {
    const Bounds next = boundsOf(intOf(choice));
    Interval interval = hull(result.interval, next.interval);
    if (node->kind == Kind::Min) interval.hi = std::min(result.interval.hi, next.interval.hi);
    if (node->kind == Kind::Max) interval.lo = std::max(result.interval.lo, next.interval.lo);
    result = {interval, hull(result.congruence, next.congruence)};
  }
  return result;
}

Bounds boundsFromOperands(const Node* node) {
  switch (node->kind) {
  case Kind::Symbol: {
    const Range& range = node->context->symbols[node->value].range;
    return {{range.min ? *range.min : -Interval::kInfinity, range.max ? *range.max : Interval::kInfinity}, {}};
  }
  case Kind::Sum: return boundsOfSum(node);
  case Kind::Product: return boundsOfProduct(node);
  case Kind::FloorDiv:
  case Kind::Mod: {
    const Bounds a = boundsOf(node->intAt(0));
    const Bounds b = boundsOf(node->intAt(1));
    if (node->kind == Kind::Mod) return {mod(a.interval, b.interval), mod(a.congruence, b.congruence)};
    return {floorDiv(a.interval, b.interval), floorDiv(a.congruence, b.congruence)};
  }
  case Kind::Min:
  case Kind::Max:
  case Kind::Select:
  case Kind::Group: return boundsOfChoice(node);
  default: return {roundedIntervalOf(node), {}};
  }
}

Bounds boundsOf(SymInt value) {
  const Node* node = formulaOf(value);
  if (!node) return exactly(literalOf(value));
  if (node->boundsEpoch != node->context->epoch) {
    const Bounds bounds = boundsFromOperands(node);
    node->congruence = intersect(bounds.congruence, node->learned.congruence);
    node->interval = tighten(intersect(bounds.interval, node->learned.interval), node->congruence);
    if (node->interval.isPoint()) node->congruence = Congruence::point(narrow(node->interval.lo));
    node->boundsEpoch = node->context->epoch;
  }
  return {node->interval, node->congruence};
}

}  // namespace

FloatInterval floatIntervalOf(SymFloat value, int levels) {
  if (auto constant = value.constant()) return {*constant, *constant};
  const Node* node = value.node();
  if (node->kind == Kind::ToFloat) {
    const Interval interval = intervalOf(node->intAt(0));
    return {interval.hasLo() ? static_cast<double>(interval.lo) : -HUGE_VAL,
            interval.hasHi() ? static_cast<double>(interval.hi) : HUGE_VAL};
  }
  if (levels == 0 || node->kind == Kind::FloatPower || node->kind == Kind::DataFloat) return {};
  const FloatInterval a = floatIntervalOf(node->floatAt(0), levels - 1);
  const FloatInterval b = node->count > 1 ? floatIntervalOf(node->floatAt(1), levels - 1) : FloatInterval{0, 0};
  if (node->kind == Kind::FloatDivide && b.lo <= 0 && b.hi >= 0) return {};
  FloatInterval result{HUGE_VAL, -HUGE_VAL};
  for (double x : {a.lo, a.hi}) {
    for (double y : {b.lo, b.hi}) {
      const Number corner = applyFloat(node->kind, x, y);
      if (!corner.isDefined || std::isnan(corner.real())) return {};
      result = {std::min(result.lo, corner.real()), std::max(result.hi, corner.real())};
    }
  }
  return result;
}

Interval intervalOf(SymInt value) { return boundsOf(value).interval; }

Congruence congruenceOf(SymInt value) { return boundsOf(value).congruence; }

}  // namespace metatrace::detail
