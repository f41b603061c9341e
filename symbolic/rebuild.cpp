#include "rebuild.h"

#include "bounds.h"
#include "conditions.h"
#include "floats.h"
#include "metatrace/symbolic/substitution.h"
#include "polynomial.h"

#include <llvm/ADT/STLExtras.h>

namespace metatrace {
namespace detail {
namespace {

using Mapping = llvm::function_ref<Operand(const Node*)>;

SymInt rebuildPolynomial(const Node* node, Mapping mapped) {
  if (node->kind == Kind::Product) {
    SymInt result = 1;
    for (const auto& [exponent, atom] : node->operands()) result *= pow(intOf(mapped(atom)), exponent);
    return result;
  }
  SumBuilder result;
  result.addTerm(node->value, nullptr);
  for (const auto& [coefficient, monomial] : node->operands()) result.add(intOf(mapped(monomial)), coefficient);
  return result.finish();
}

/// Stops where Python would, since a later operand may then divide by zero.
SymBool rebuildJunction(const Node* node, Mapping mapped) {
  const bool isAnd = node->kind == Kind::And;
  SymBool result = isAnd;
  for (const Operand& part : node->operands()) {
    if (result.isSameAs(!isAnd)) break;
    result = isAnd ? result & boolOf(mapped(part.node)) : result | boolOf(mapped(part.node));
  }
  return result;
}

Operand simplifiedNode(const Node* node) {
  Context& context = *node->context;
  if (node->simplifiedEpoch == context.epoch) return node->simplified;
  node->simplifiedEpoch = context.epoch;
  node->simplified = {0, node};  // What a cycle of replacements finds.
  if (isInteger(node->kind)) {
    if (const Interval interval = intervalOf(SymInt(node)); interval.isPoint())
      return node->simplified = {narrow(interval.lo), nullptr};
    if (node->learned.replacement) return node->simplified = simplified(operandOf(*node->learned.replacement));
  }
  if (node->kind == Kind::Symbol) return node->simplified;
  try {
    return node->simplified = rebuild(node, simplifiedNode);
  } catch (const Error&) {
    return node->simplified;  // It overflows or divides by zero, perhaps in a branch that is never taken.
  }
}

}  // namespace

Operand rebuild(const Node* node, Mapping mapped) {
  auto at = [&](size_t index) {
    const Operand& operand = node->operands()[index];
    return operand.node ? mapped(operand.node) : operand;
  };
  const Kind kind = node->kind;
  if (kind == Kind::Sum || kind == Kind::Product) return operandOf(rebuildPolynomial(node, mapped));
  if (kind == Kind::And || kind == Kind::Or) return operandOf(rebuildJunction(node, mapped));

  const Operand first = at(0);
  if (isComparison(kind)) return operandOf(compare(kind, intOf(first), node->value));
  switch (kind) {
  case Kind::FloorDiv: return operandOf(floorDiv(intOf(first), intOf(at(1))));
  case Kind::Mod: return operandOf(mod(intOf(first), intOf(at(1))));
  case Kind::Min:
  case Kind::Max: {
    SymInt result = intOf(first);
    for (size_t i = 1; i < node->count; ++i)
      result = kind == Kind::Min ? min(result, intOf(at(i))) : max(result, intOf(at(i)));
    return operandOf(result);
  }
  case Kind::Select: {
    if (!first.node) return at(first.number != 0 ? 1 : 2);
    const SymInt whenTrue = intOf(at(1));
    return operandOf(select(boolOf(first), whenTrue, intOf(at(2))));
  }
  case Kind::Group: return first;
  case Kind::Not: return operandOf(!boolOf(first));
  case Kind::ToFloat: return operandOf(toFloat(intOf(first)));
  case Kind::DataFloat:
    return first.node ? Operand{0, first.node->context->intern(kind, 0, first)} : operandOf(toFloat(intOf(first)));
  default: break;
  }
  if (isInteger(kind)) return operandOf(roundToInteger(kind, floatOf(first)));
  const SymFloat second = node->count > 1 ? floatOf(at(1)) : SymFloat();
  return isFloat(kind) ? operandOf(floatOperation(kind, floatOf(first), second))
                       : operandOf(floatComparison(kind, floatOf(first), second));
}

Operand simplified(Operand value) { return value.node ? simplifiedNode(value.node) : value; }

}  // namespace detail

using detail::Kind;
using detail::Node;
using detail::Operand;

struct Substitution::State {
  explicit State(ShapeEnv target) : target(std::move(target)) {}

  Operand visit(const Node* node) {
    if (const auto found = results.find(node); found != results.end()) return found->second;
    const Operand result = node->kind == Kind::Symbol
                               ? detail::operandOf(importSymbol(node))
                               : detail::rebuild(node, [this](const Node* operand) { return visit(operand); });
    return results[node] = result;
  }

  SymInt importSymbol(const Node* node) const {
    detail::Context& context = target.context();
    const uint64_t identity = node->context->identities[node->value];
    if (const auto found = context.symbolByIdentity.find(identity); found != context.symbolByIdentity.end())
      return context.symbols[found->second].value;
    Symbol symbol = node->context->symbols[node->value];
    if (target.findSymbol(symbol.name)) symbol.name = context.unusedName(symbol.isUnbacked ? 'u' : 's');
    return context.declare(std::move(symbol), identity);
  }

  ShapeEnv target;
  llvm::DenseMap<const Node*, Operand> results;
};

Substitution::Substitution(ShapeEnv target, std::span<const std::pair<SymInt, SymInt>> bindings)
    : state_(std::make_unique<State>(std::move(target))) {
  for (const auto& [symbol, value] : bindings) bind(symbol, value);
}

Substitution::~Substitution() = default;

void Substitution::bind(SymInt symbol, SymInt value) {
  if (!detail::nodeOfKind(symbol, Kind::Symbol)) throw InputError(toString(symbol) + " is not a symbol");
  state_->results[symbol.node()] = detail::operandOf(value);
}

bool Substitution::isBound(SymInt symbol) const { return state_->results.count(symbol.node()) != 0; }

SymScalar Substitution::operator()(const SymScalar& value) {
  const Node* node = detail::operandOf(value).node;
  if (!node) return value;
  const Operand result = state_->visit(node);
  if (detail::isInteger(node->kind)) return detail::intOf(result);
  return detail::isFloat(node->kind) ? SymScalar(detail::floatOf(result)) : SymScalar(detail::boolOf(result));
}

std::vector<SymInt> freeSymbols(const SymScalar& value) {
  std::vector<SymInt> symbols;
  llvm::SmallDenseSet<const Node*, 16> seen;
  llvm::SmallVector<const Node*, 16> pending{detail::operandOf(value).node};
  while (!pending.empty()) {
    const Node* node = pending.pop_back_val();
    if (!node || !seen.insert(node).second) continue;
    if (node->kind == Kind::Symbol) symbols.emplace_back(node);
    for (const Operand& operand : node->operands()) pending.push_back(operand.node);
  }
  llvm::sort(symbols, [](SymInt a, SymInt b) { return a.node()->id < b.node()->id; });
  return symbols;
}

void addFreeSymbols(const SymScalar& value, std::vector<SymInt>& symbols) {
  for (const SymInt symbol : freeSymbols(value))
    if (llvm::none_of(symbols, [&](SymInt seen) { return seen.isSameAs(symbol); })) symbols.push_back(symbol);
}

std::optional<Affine> asAffine(SymInt value) {
  const detail::Polynomial polynomial(value);
  if (polynomial.terms().size() != 1 || polynomial.terms()[0].node->kind != Kind::Symbol) return std::nullopt;
  return Affine{SymInt(polynomial.terms()[0].node), polynomial.terms()[0].number, polynomial.constant()};
}

}  // namespace metatrace
