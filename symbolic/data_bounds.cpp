// Bounds that are formulas: each data-dependent symbol is replaced by the end of its range that moves the value up.

#include "bounds.h"
#include "metatrace/symbolic/extremes.h"
#include "polynomial.h"

#include <llvm/ADT/STLExtras.h>

namespace metatrace {
namespace detail {
namespace {

using Bound = std::optional<SymInt>;

class DataBounds {
public:
  explicit DataBounds(const ShapeEnv& env) : env_(env) {}

  Bound of(SymInt value, bool isUpper) {
    if (!env_.dependsOnData(value)) return value;
    const Node* node = value.node();
    // A relation that leads back to this node finds no bound.
    if (const auto [entry, isNew] = known_[isUpper].try_emplace(node); !isNew) return entry->second;
    Bound result = compute(node, isUpper);
    if (!result) result = isUpper ? env_.range(value).max : env_.range(value).min;
    return known_[isUpper][node] = result;
  }

private:
  Bound sum(const Node* node, bool isUpper) {
    SymInt result = node->value;
    for (const auto& [coefficient, monomial] : node->operands()) {
      const Bound term = of(SymInt(monomial), isUpper == (coefficient > 0));
      if (!term) return std::nullopt;
      result += *term * coefficient;
    }
    return result;
  }

  Bound product(const Node* node, bool isUpper) {
    SymInt result = 1;
    for (const auto& [exponent, atom] : node->operands()) {
      const Bound factor = of(SymInt(atom), isUpper);
      if (!factor || intervalOf(SymInt(atom)).lo < 0) return std::nullopt;
      result *= pow(isUpper ? *factor : max(*factor, 0), exponent);
    }
    return result;
  }

  /// A minimum is below each of its operands, so one that has no upper bound does no harm.
  Bound extremum(llvm::ArrayRef<Operand> operands, bool isMax, bool isUpper) {
    Bound result;
    for (const Operand& operand : operands) {
      const Bound next = of(intOf(operand), isUpper);
      if (!next && isMax == isUpper) return std::nullopt;
      if (next) result = !result ? *next : isMax ? max(*result, *next) : min(*result, *next);
    }
    return result;
  }

  Bound choice(const Node* node, bool isUpper) {
    if (env_.dependsOnData(node->boolAt(0))) return extremum(node->operands().drop_front(), isUpper, isUpper);
    const Bound a = of(node->intAt(1), isUpper);
    const Bound b = of(node->intAt(2), isUpper);
    return a && b ? Bound(select(node->boolAt(0), *a, *b)) : std::nullopt;
  }

  /// What `condition` says of the symbol, if it is a comparison that is linear in it.
  Bound fromRelation(const Node* symbol, const Node* condition) {
    if (!condition || !condition->dependsOnData || !isComparison(condition->kind) || condition->kind == Kind::NotEqual)
      return std::nullopt;
    auto isSymbol = [&](const Operand& term) { return term.node == symbol; };
    if (llvm::none_of(Polynomial(condition->intAt(0)).terms(), isSymbol)) return std::nullopt;
    const std::optional<Linear> linear = splitLinear(condition->intAt(0) - condition->value, symbol);
    const int64_t slope = linear ? linear->slope.constant().value_or(0) : 0;
    if (slope == 0 || condition->kind == (slope > 0 ? Kind::AtLeast : Kind::AtMost)) return std::nullopt;
    const Bound room = of(slope > 0 ? -linear->rest : linear->rest, true);
    return room ? Bound(floorDiv(*room, std::abs(slope))) : std::nullopt;
  }

  Bound symbol(const Node* node) {
    Bound result = env_.range(SymInt(node)).max;
    for (const Guard& relation : llvm::concat<const Guard>(env_.facts(), env_.recordedGuards()))
      if (const Bound next = fromRelation(node, relation.condition.node()))
        result = result ? min(*result, *next) : next;
    return result;
  }

  Bound compute(const Node* node, bool isUpper) {
    switch (node->kind) {
    case Kind::Symbol: return isUpper ? symbol(node) : std::nullopt;
    case Kind::Sum: return sum(node, isUpper);
    case Kind::Product: return product(node, isUpper);
    case Kind::Group: return of(node->intAt(0), isUpper);
    case Kind::Min:
    case Kind::Max: return extremum(node->operands(), node->kind == Kind::Max, isUpper);
    case Kind::Select: return choice(node, isUpper);
    case Kind::FloorDiv: {
      const SymInt divisor = node->intAt(1);
      const Bound numerator = of(node->intAt(0), isUpper);
      if (!numerator || intervalOf(divisor).lo < 0) return std::nullopt;
      if (!env_.dependsOnData(divisor)) return floorDiv(*numerator, divisor);
      return isUpper ? Bound(max(*numerator, 0)) : std::nullopt;
    }
    default: return std::nullopt;
    }
  }

  const ShapeEnv& env_;
  llvm::DenseMap<const Node*, Bound> known_[2];
};

}  // namespace
}  // namespace detail

std::optional<SymInt> boundOverData(const ShapeEnv& env, SymInt value) {
  try {
    return detail::DataBounds(env).of(value, true);
  } catch (const ShapeError&) {
    return std::nullopt;  // The bound overflows 64 bits.
  }
}

}  // namespace metatrace
