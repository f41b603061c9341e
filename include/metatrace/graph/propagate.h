#pragma once

#include "metatrace/graph/graph.h"

#include <map>

namespace metatrace {

/// Reads `input_ids=8,seq`, split at the last `=`, where `_` leaves a size as it is. Throws InputError.
InputSizes parseInputSizes(std::string_view text);

/// What is known about one value.
struct Inferred {
  enum class Status : uint8_t {
    /// Its subgraph never runs, or its operator has no rule.
    NotReached,
    Exact,
    /// Taken from the frontend's record. Its strides may be wrong, and its sharing is not known.
    Recorded,
    Unknown,
  };

  Result result = {};
  Status status = Status::NotReached;
  /// For a value that is not exact, an index into `Inference::gaps`.
  uint32_t gap = kNoId;
  /// For an unknown value, if it is a tensor of which only the rank and the sizes are unknown.
  std::optional<DType> unrankedDType = std::nullopt;

  bool isKnown() const { return status == Status::Exact || status == Status::Recorded; }
  /// Null unless it is a known tensor.
  const MetaTensor* tensor() const { return std::get_if<MetaTensor>(&result); }
  std::optional<SymScalar> scalar() const;
  /// Null unless it is a known sequence or optional.
  const Container* container() const;
  /// That of a tensor or a container, or null.
  const Storage* storage() const;
};

/// A node that could not be inferred although its operands are known.
struct Gap {
  NodeId node;
  /// "there is no rule for my.op.default".
  std::string reason;
};

/// The values of a graph at one choice of input sizes. The guards are in `env`.
struct Inference {
  std::shared_ptr<const Graph> graph;
  ShapeEnv env;
  /// By ValueId.
  std::vector<Inferred> values;
  std::vector<Gap> gaps;
  /// What each symbol of `graph->env` became, for those that were fixed, named or bound to data.
  std::vector<std::pair<SymInt, SymInt>> bindings;
  /// The graph's warnings, and any about the input sizes.
  std::vector<std::string> warnings;
  /// The graph's layout choices at these sizes.
  std::vector<Guard> layoutChoices = {};

  /// The environment's layout guards, and the layout choices that add to them.
  std::vector<Guard> layoutGuards() const;
  /// A value of the top block. Throws InputError if there is none of that name.
  const Inferred& operator[](std::string_view name) const;
  /// For a value that is not exact.
  std::string whyUnknown(const Inferred& value) const;
  /// How many nodes of each operator are gaps.
  std::map<std::string_view, size_t> missingOperators() const;
};

/// Infers every value. Throws ShapeError, with the node, its operands and its source line, if the program would fail at
/// these sizes, and InputError if `sizes` does not fit the inputs. With none, it takes `Graph::defaultSizes`.
Inference propagate(std::shared_ptr<const Graph> graph, std::span<const InputSizes> sizes = {});

}  // namespace metatrace
