#include "metatrace/symbolic/replay.h"

#include "context.h"

#include <llvm/ADT/STLExtras.h>

namespace metatrace {

using detail::Node;

std::vector<SymScalar> partsInOrder(const ShapeEnv& env, std::span<const SymScalar> formulas) {
  std::vector<const Node*> nodes;
  llvm::DenseSet<const Node*> seen;
  auto add = [&](const Node* node) {
    if (!node || !seen.insert(node).second) return;
    if (node->context != &env.context()) detail::throwMixedEnvironments();
    nodes.push_back(node);
  };
  for (const Symbol& symbol : env.symbols()) add(symbol.value.node());
  for (const SymScalar& formula : formulas) add(detail::operandOf(formula).node);
  for (size_t next = 0; next < nodes.size();)
    for (const detail::Operand& operand : nodes[next++]->operands()) add(operand.node);
  llvm::sort(nodes, [](const Node* a, const Node* b) { return a->id < b->id; });

  std::vector<SymScalar> parts;
  for (const Node* node : nodes) {
    if (detail::isInteger(node->kind)) parts.emplace_back(SymInt(node));
    if (detail::isFloat(node->kind)) parts.emplace_back(SymFloat(node));
  }
  return parts;
}

SymScalar redeclare(ShapeEnv& env, Symbol symbol) {
  const bool isFloat = symbol.isFloat;
  const SymInt identity = env.context().declare(std::move(symbol));
  if (!isFloat) return identity;
  return SymFloat(env.context().intern(detail::Kind::DataFloat, 0, detail::operandOf(identity)));
}

void setOriginNode(ShapeEnv& env, std::string_view name, uint32_t node) {
  if (const Symbol* symbol = env.findSymbol(name))
    env.context().symbols[symbol - env.symbols().data()].origin.node = node;
}

}  // namespace metatrace
