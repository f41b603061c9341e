#pragma once

#include "metatrace/graph/graph.h"
#include "metatrace/ops/block_run.h"

#include <map>

namespace metatrace {

/// Reads `input_ids=8,seq`, split at the last `=`, where `_` leaves a size as it is. Throws InputError.
InputSizes parseInputSizes(std::string_view text);

/// A node that could not be inferred although its operands are known.
struct Gap {
  NodeId node;
  /// "there is no rule for my.op.default".
  std::string reason;
};

class CallLog;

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
  /// By BlockId. The entries of blocks inside one that has not run mean nothing.
  std::vector<BlockRun> blocks = {};
  /// What each rule saw and gave, for the analyses.
  std::shared_ptr<CallLog> calls = nullptr;

  /// The environment's layout guards, and the layout choices that add to them.
  std::vector<Guard> layoutGuards() const;
  /// A value of the top block. Throws InputError if there is none of that name.
  const Inferred& operator[](std::string_view name) const;
  /// For a value that is not exact.
  std::string whyUnknown(const Inferred& value) const;
  /// How many nodes of each operator are gaps.
  std::map<std::string_view, size_t> missingOperators() const;
};

/// The same program for another target, which `propagate` and every analysis then follow. Throws InputError for a trace
/// whose operators were picked for its own target, if the given one may pick others.
std::shared_ptr<const Graph> withTarget(std::shared_ptr<const Graph> graph, const Target& target);

/// Infers every value. Throws ShapeError, with the node, its operands and its source line, if the program would fail at
/// these sizes, and InputError if `sizes` does not fit the inputs. With none, it takes `Graph::defaultSizes`.
Inference propagate(std::shared_ptr<const Graph> graph, std::span<const InputSizes> sizes = {});

}  // namespace metatrace
