#pragma once

#include "metatrace/graph/graph.h"

namespace metatrace {

/// Assembles a Graph for a frontend, and keeps it well formed: each value is defined once, before it is used.
/// Names and locations are copied. Lists and strings inside arguments must already be in `graph().arena`.
class GraphBuilder {
public:
  /// Going past either throws InputError.
  static constexpr size_t kDeepestSubgraph = 64;
  static constexpr size_t kMostNodes = 2'000'000;

  explicit GraphBuilder(const RuleTable& rules = RuleTable::builtin(), ShapeEnv env = ShapeEnv());
  GraphBuilder(const GraphBuilder&) = delete;
  GraphBuilder& operator=(const GraphBuilder&) = delete;
  ~GraphBuilder();

  Graph& graph();

  /// Opens a subgraph, with names of its own. Later calls add to it until `endBlock`. The top block starts open.
  BlockId beginBlock();
  void endBlock(std::vector<Arg> outputs);

  /// Both throw InputError if the open block has that name already.
  ValueId addInput(std::string_view name);
  /// For an output of the next node.
  ValueId addValue(std::string_view name);
  /// A value of the open block.
  std::optional<ValueId> find(std::string_view name) const;

  /// That of a rule, or of an operator with subgraphs. Null if the operator is not known.
  const Schema* findSchema(std::string_view op) const;

  /// Looks the operator up and binds the arguments to its schema. Throws InputError if they do not fit it. An operator
  /// that is not known, or that is given an argument which its schema lacks, gives a node without a rule.
  /// The location's text must be in `graph().arena`, so that nodes can share it.
  NodeId addNode(std::string_view op, std::span<const NamedArg> args, std::span<const Arg> outputs, Location location,
                 std::string_view name = {});

  /// Returns the index for `Value::record`.
  uint32_t addRecord(Record record);

  /// Ends the top block. The builder is of no use afterwards.
  std::shared_ptr<const Graph> finish(std::vector<Arg> outputs);

private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace metatrace
