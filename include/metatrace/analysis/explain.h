#pragma once

// Why a value has its sizes, why a symbol is bounded, and what to change when sizes are refused.

#include "metatrace/graph/failure.h"
#include "metatrace/graph/propagate.h"

namespace metatrace {

/// The place where a formula first appears.
struct Derivation {
  SymInt formula;
  ValueId value;
  /// A dimension of the value, or -1 if the value is the integer.
  int64_t dim;
  /// The node that computed it, or kNoId for an input of the graph.
  NodeId node;
};

struct SizeHistory {
  int64_t dim;
  /// The size's own origin, then those of the formulas that it was made from, back to the inputs.
  std::vector<Derivation> steps;
};

struct GuardHistory {
  enum class Effect : uint8_t { Freezes, Bounds, Restricts };

  Guard guard;
  bool isLayout;
  Effect effect;
  /// The node that caused it. For a guard that the frontend states, one that needs the same, if there is one.
  NodeId node;
};

struct Explanation {
  /// Set if the subject is a value.
  std::optional<ValueId> value = std::nullopt;
  std::vector<SizeHistory> sizes = {};
  /// The symbols involved, and the guards on them.
  std::vector<SymInt> symbols = {};
  std::vector<GuardHistory> guards = {};
};

/// The subject is a value's name, a symbol, or a guard as a condition. With none, it is every symbol and guard.
/// Throws InputError if there is no such thing.
Explanation explain(const Inference& inference, std::string_view subject = {});

struct Diagnosis {
  /// If a stated guard refused the sizes: how the first node to fail would do so, had it not.
  std::optional<Failure> withoutGuard;
  /// Legal sizes, nearest first. Each has been propagated.
  std::vector<std::vector<InputSizes>> nearest;
};

/// For sizes at which `propagate` throws ShapeError.
Diagnosis diagnose(const std::shared_ptr<const Graph>& graph, std::span<const InputSizes> sizes);

}  // namespace metatrace
