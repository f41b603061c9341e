#pragma once

#include "metatrace/graph/builder.h"

namespace metatrace {

/// Copies a graph into a new one, node by node, through a map from old values to new. A pass says what becomes of each
/// call and check, and the rest is carried along: inputs, records, marks, data bindings, lifetimes, layout choices, and
/// the nodes that guards and symbols name as their origin.
///
///     Rewriter rewriter(*graph);
///     return rewriter.run([&](NodeId id) {
///       const Node& node = graph->nodes[id];
///       if (isRedundant(node)) rewriter.forward(node.outputs[0].value(), rewriter.map(node.args[0]));
///       else rewriter.copy(id);
///     });
///
/// The old graph is only read. The new one has an environment of its own, and does not point into the old.
class Rewriter {
public:
  /// `add` and `replace` look operators up in `rules`. A copied call keeps its rule.
  explicit Rewriter(const Graph& graph, const RuleTable& rules = RuleTable::builtin());
  Rewriter(const Rewriter&) = delete;
  Rewriter& operator=(const Rewriter&) = delete;
  ~Rewriter();

  /// Visits the top block's calls and checks in order, and those of a subgraph when its call is copied or it is
  /// spliced. A node for which `visit` adds nothing is removed. Call it once. Throws InputError if the result is not
  /// well formed.
  std::shared_ptr<const Graph> run(const std::function<void(NodeId)>& visit);

  /// An argument of the old graph in terms of the new one. A subgraph is copied. Throws InputError for a value that
  /// has been removed.
  Arg map(const Arg& old);
  /// Makes later uses of an old value refer to a new value or a literal.
  void forward(ValueId old, const Arg& replacement);

  void copy(NodeId old);
  void copy(NodeId old, const CallSite& site);
  /// Adds a call that takes over the old one's results and site. The arguments are the new graph's.
  void replace(NodeId old, std::string_view op, std::span<const NamedArg> args);
  /// Adds a call at the old one's site, and returns its one result, which lives until its last use.
  Arg add(NodeId old, std::string_view op, std::span<const NamedArg> args);
  /// Visits a subgraph's nodes in place of the call that takes it. `operands` are that call's, and what the subgraph
  /// returns takes over the call's results. Other values get a suffix if their name is taken.
  void splice(NodeId old, BlockId body, std::span<const Arg> operands);
  /// Leaves out the record of a value that has not been copied yet.
  void forgetRecord(ValueId old);

  /// What an old call became, or kNoId if it was removed.
  NodeId nodeOf(NodeId old) const;
  /// For new text, lists and formulas, and for anything else that the new graph needs.
  GraphBuilder& builder();

private:
  class State;
  std::unique_ptr<State> state_;
};

}  // namespace metatrace
