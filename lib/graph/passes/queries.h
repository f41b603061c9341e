#pragma once

// What more than one pass asks.

#include "metatrace/graph/propagate.h"

#include <llvm/ADT/STLExtras.h>

namespace metatrace {

/// A pass must hold at all sizes, and fixed ones would prove the guards that a call records at others.
inline Inference propagateUnsized(const Graph& graph) {
  const auto unsized = std::make_shared<Graph>(graph);
  unsized->defaultSizes.clear();
  return propagate(unsized);
}

/// To its data or its metadata.
inline bool writesToOperand(const Rule& rule) {
  return llvm::any_of(rule.schema.parameters(), [](const Parameter& parameter) { return parameter.isMutated; });
}

}  // namespace metatrace
