#pragma once

// Applying the rules again to a formula whose parts have changed.

#include "node.h"

#include <llvm/ADT/STLFunctionalExtras.h>

namespace metatrace::detail {

/// The node's operation on its operands as `mapped` gives them. The node is not a symbol, and is only read.
Operand rebuild(const Node* node, llvm::function_ref<Operand(const Node*)> mapped);

/// Substitutes learned equalities, and applies the rules under today's facts. Cached on the node.
Operand simplified(Operand value);

}  // namespace metatrace::detail
