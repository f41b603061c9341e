#pragma once

// Building an environment's formulas again from their text, as a saved file needs. Terms are sorted by order of
// creation, so formulas keep their form only if their parts are made in the same order.

#include "metatrace/symbolic/shape_env.h"

namespace metatrace {

/// Every symbol of `env`, and each distinct integer or float formula that is or is part of one of `formulas`, in order
/// of creation. The environment is only read. Throws InputError if a formula belongs to another one.
std::vector<SymScalar> partsInOrder(const ShapeEnv& env, std::span<const SymScalar> formulas);

/// Declares a symbol exactly as described, bar its `value`, and returns the integer or float that it names.
/// Throws InputError where `ShapeEnv::newSymbol` would.
SymScalar redeclare(ShapeEnv& env, Symbol symbol);

/// Changes the node that the symbol of this name is charged to, for a graph whose nodes have new numbers.
void setOriginNode(ShapeEnv& env, std::string_view name, uint32_t node);

}  // namespace metatrace
