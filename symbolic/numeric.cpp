#include "numeric.h"

#include "bounds.h"
#include "context.h"
#include "metatrace/symbolic/evaluate.h"

#include <llvm/ADT/STLExtras.h>

#include <cmath>

namespace metatrace {
namespace detail {
namespace {

using Lookup = llvm::function_ref<Number(const Node*)>;

Number integer(Wide value) { return fits(value) ? Number{static_cast<int64_t>(value)} : Number::undefined(); }
Number boolean(bool value) { return {value ? 1 : 0}; }
Number whole(double value) {
  return std::fabs(value) < 0x1p63 ? Number{static_cast<int64_t>(value)} : Number::undefined();
}

Number computePolynomial(const Node* node, Lookup valueOf) {
  Wide result = node->kind == Kind::Sum ? node->value : 1;
  for (const auto& [number, operand] : node->operands()) {
    const Number value = valueOf(operand);
    if (!value.isDefined) return value;
    bool overflows = false;
    if (node->kind == Kind::Sum)
      overflows = __builtin_add_overflow(result, Wide(number) * value.integer, &result);
    else
      for (int64_t i = 0; i < number; ++i) overflows |= __builtin_mul_overflow(result, Wide(value.integer), &result);
    if (overflows) return Number::undefined();
  }
  return integer(result);
}

Number applyBinary(const Node* node, Number a, Number b) {
  switch (node->kind) {
  case Kind::FloorDiv: return b.integer == 0 ? Number::undefined() : integer(floorQuotient(a.integer, b.integer));
  case Kind::Mod: return b.integer == 0 ? Number::undefined() : integer(floorRemainder(a.integer, b.integer));
  case Kind::Min: return {std::min(a.integer, b.integer)};
  case Kind::Max: return {std::max(a.integer, b.integer)};
  case Kind::And:
  case Kind::Or: return b;
  default: return applyFloat(node->kind, a.real(), b.real());
  }
}

Number applyUnary(const Node* node, Number a) {
  switch (node->kind) {
  case Kind::Group: return a;
  case Kind::AtLeast: return boolean(a.integer >= node->value);
  case Kind::AtMost: return boolean(a.integer <= node->value);
  case Kind::Equal: return boolean(a.integer == node->value);
  case Kind::NotEqual: return boolean(a.integer != node->value);
  case Kind::Not: return boolean(a.integer == 0);
  case Kind::DataFloat:
  case Kind::ToFloat: return Number::ofReal(static_cast<double>(a.integer));
  default: return applyFloat(node->kind, a.real(), 0);
  }
}

/// Any node but a symbol. `and`, `or` and select skip what Python would.
Number compute(const Node* node, Lookup valueOf) {
  if (node->kind == Kind::Sum || node->kind == Kind::Product) return computePolynomial(node, valueOf);
  auto at = [&](size_t index) {
    const Operand& operand = node->operands()[index];
    return operand.node ? valueOf(operand.node) : Number{operand.number};
  };
  Number result = at(0);
  if (!result.isDefined) return result;
  if (node->kind == Kind::Select) return at(result.integer != 0 ? 1 : 2);
  if (node->count == 1) return applyUnary(node, result);
  for (size_t i = 1; i < node->count; ++i) {
    if (node->kind == (result.integer != 0 ? Kind::Or : Kind::And)) break;
    const Number next = at(i);
    if (!next.isDefined) return next;
    result = applyBinary(node, result, next);
  }
  return result;
}

/// The declared example, moved into the symbol's present range. Without one, a stand-in for the general case.
Number exampleOfSymbol(const Node* node) {
  const Symbol& symbol = node->context->symbols[node->value];
  const Interval interval = intervalOf(SymInt(node));
  if (symbol.example) return integer(std::min(std::max<Wide>(*symbol.example, interval.lo), interval.hi));

  const Wide step = std::max<int64_t>(congruenceOf(SymInt(node)).modulus, 1);
  const Wide steps = 37 + 6 * (node->value % 1024);
  const Wide start = interval.hasLo() ? interval.lo : congruenceOf(SymInt(node)).remainder;
  const Wide nearTop = std::max(interval.hi - step * (node->value % 4), (interval.lo + interval.hi + 1) / 2);
  return integer(start + step * steps <= interval.hi ? start + step * steps : step == 1 ? nearTop : interval.hi);
}

Number exampleOfNode(const Node* node) {
  if (node->exampleEpoch == node->context->epoch) return node->example;
  node->exampleEpoch = node->context->epoch;
  if (node->kind != Kind::Symbol) return node->example = compute(node, exampleOfNode);
  node->example = exampleOfSymbol(node);
  if (node->learned.replacement) node->example = exampleOf(operandOf(*node->learned.replacement));
  return node->example;
}

class Evaluator {
public:
  explicit Evaluator(const Bindings& bindings) : bindings_(bindings) {}

  Number run(Operand operand) {
    const Number result = operand.node ? visit(operand.node) : Number{operand.number};
    if (!result.isDefined) throw ShapeError("at these sizes a formula divides by zero or overflows 64 bits");
    return result;
  }

private:
  Number visit(const Node* node) {
    if (node->kind == Kind::Symbol) {
      const std::string& name = node->context->symbols[node->value].name;
      const auto found = bindings_.find(name);
      if (found == bindings_.end()) throw InputError("no value is given for " + name);
      return {found->second};
    }
    if (const auto found = known_.find(node); found != known_.end()) return found->second;
    const Number result = compute(node, [this](const Node* operand) { return visit(operand); });
    return known_[node] = result;
  }

  const Bindings& bindings_;
  llvm::SmallDenseMap<const Node*, Number, 16> known_;
};

}  // namespace

Number applyFloat(Kind kind, double a, double b) {
  switch (kind) {
  case Kind::FloatAdd: return Number::ofReal(a + b);
  case Kind::FloatSubtract: return Number::ofReal(a - b);
  case Kind::FloatMultiply: return Number::ofReal(a * b);
  case Kind::FloatDivide: return b == 0 ? Number::undefined() : Number::ofReal(a / b);
  case Kind::FloatPower: return std::isfinite(std::pow(a, b)) ? Number::ofReal(std::pow(a, b)) : Number::undefined();
  case Kind::FloatMin: return Number::ofReal(std::min(a, b));
  case Kind::FloatMax: return Number::ofReal(std::max(a, b));
  case Kind::Sqrt: return a < 0 ? Number::undefined() : Number::ofReal(std::sqrt(a));
  case Kind::Float32: return Number::ofReal(static_cast<float>(a));
  case Kind::FloatLess: return boolean(a < b);
  case Kind::FloatAtMost: return boolean(a <= b);
  case Kind::FloatEqual: return boolean(a == b);
  case Kind::Floor: return whole(std::floor(a));
  case Kind::Ceil: return whole(std::ceil(a));
  case Kind::Trunc: return whole(std::trunc(a));
  case Kind::Round: return whole(std::nearbyint(a));
  default: return Number::undefined();
  }
}

Number exampleOf(Operand operand) { return operand.node ? exampleOfNode(operand.node) : Number{operand.number}; }

}  // namespace detail

int64_t evaluate(SymInt value, const Bindings& bindings) {
  return detail::Evaluator(bindings).run(detail::operandOf(value)).integer;
}

bool evaluate(SymBool value, const Bindings& bindings) {
  return detail::Evaluator(bindings).run(detail::operandOf(value)).integer != 0;
}

double evaluate(SymFloat value, const Bindings& bindings) {
  return detail::Evaluator(bindings).run(detail::operandOf(value)).real();
}

}  // namespace metatrace
