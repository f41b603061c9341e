#pragma once

// Reading a graph's nodes with their inferred values.

#include "metatrace/graph/propagate.h"
#include "metatrace/graph/subgraphs.h"

namespace metatrace::analysis {

/// A tensor's sizes, or an integer by itself.
inline Dims sizesOf(const Inferred& value) {
  if (const auto* integer = std::get_if<SymInt>(&value.result)) return {*integer};
  return value.tensor() ? value.tensor()->sizes() : Dims{};
}

}  // namespace metatrace::analysis
