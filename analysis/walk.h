#pragma once

// Reading a graph's nodes with their inferred values.

#include "metatrace/graph/propagate.h"
#include "metatrace/graph/subgraphs.h"

namespace metatrace::analysis {

/// `aten.addmm_.default` gives `addmm`.
inline std::string_view stemOf(std::string_view op) {
  op.remove_prefix(op.find('.') + 1);
  op = op.substr(0, op.find('.'));
  return op.ends_with('_') ? op.substr(0, op.size() - 1) : op;
}

/// Null unless the argument refers to a known tensor.
inline const MetaTensor* tensorOf(const Inference& inference, const Arg& arg) {
  return arg.kind() == Arg::Kind::Value ? inference.values[arg.value()].tensor() : nullptr;
}

/// A tensor's sizes, or an integer by itself.
inline Dims sizesOf(const Inferred& value) {
  if (const auto* integer = std::get_if<SymInt>(&value.result)) return {*integer};
  return value.tensor() ? value.tensor()->sizes() : Dims{};
}

}  // namespace metatrace::analysis
