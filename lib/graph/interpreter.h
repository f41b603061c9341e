#pragma once

// The one propagation loop, which `propagate`, the Tracer and the operators with subgraphs share.

#include "metatrace/graph/call_log.h"
#include "metatrace/graph/failure.h"
#include "metatrace/graph/formulas.h"
#include "metatrace/graph/propagate.h"
#include "metatrace/symbolic/substitution.h"

namespace metatrace {

class CallCache;

/// Thrown by `Interpreter::known`. The node's results are then unknown for the operand's reason, as with a rule.
struct UnknownOperand : std::exception {
  explicit UnknownOperand(const Inferred& operand) : value(&operand) {}
  const Inferred* value;
};

class Interpreter {
public:
  /// Fills in `inference`, which has a place for each value of the graph.
  Interpreter(const Graph& graph, Inference& inference, CallCache* cache = nullptr);

  ShapeEnv& env() { return inference_.env; }
  const Graph& graph() const { return graph_; }
  Inference& inference() { return inference_; }
  /// From the graph's symbols to the inference's.
  Substitution& substitution() { return *substitution_; }
  void bind(SymInt symbol, SymInt value);

  /// Infers the node's outputs. Where it cannot, they are recorded or unknown.
  void run(NodeId id);
  /// The results of a node that has a rule and known operands. Lets Unsupported through.
  void infer(const Node& node, std::vector<Inferred>& results);

  /// Applies a rule on the node's behalf, and logs the call if the inference has a log.
  void apply(const Node& node, const Rule& rule, std::span<const Arg> args, std::vector<Result>& results);

  /// For a node that was not inferred, and so may have written to any operand.
  void forgetElements(const Node& node);

  /// Runs a subgraph on the operands, and returns its outputs.
  std::vector<Inferred> runBlock(BlockId id, std::span<const Inferred> operands);
  /// A reference to a value, or a literal number or None.
  Inferred operand(const Arg& arg);
  /// An argument as a rule would see it, until the next node runs. Throws UnknownOperand.
  Arg known(const Arg& arg);

  /// For one result of an operator with subgraphs that knows its others. The record stands in for it, if there is one.
  Inferred unknownResult(const Node& node, std::string_view reason);
  /// How many times a node was not inferred.
  size_t fallBacks() const { return fallBacks_; }

  /// How many loops enclose the node that is running. Inside one, a node may run several times.
  int& loopDepth() { return loopDepth_; }
  /// Forgets the values inside the node's subgraphs, and all but the first `bindings` bindings, to run them afresh.
  void rewind(const Node& node, size_t bindings);
  /// How many nodes have run inside loops.
  size_t& loopSteps() { return loopSteps_; }

  /// A record in the inference's symbols, with a tensor on a new storage.
  Result instantiate(const Record& record);
  TensorMeta instantiate(const TensorMeta& meta) { return substituted(meta, substitution()); }

  Changes& changes() { return changes_; }

private:
  const MetaTensor& current(const MetaTensor& tensor) const { return latestOf(tensor, changes_); }
  bool usesChangedTensor(const Node& node) const;
  void runAfresh(NodeId id);
  void noteChanges(const Schema& schema);
  void logRegion(const Node& node, std::span<const Inferred> results);
  /// Sets `missing_` if a value is not known.
  Arg resolve(const Arg& arg);
  void store(const Node& node, std::vector<Inferred>& results);
  void fallBack(const Node& node, uint32_t gap);
  void useRecord(ValueId value, uint32_t gap);
  void forgetSubgraphs(std::span<const Arg> args);
  uint32_t addGap(NodeId id, std::string reason);
  void bindData(const Node& node);

  const Graph& graph_;
  Inference& inference_;
  CallCache* cache_;
  std::optional<Substitution> substitution_;
  Changes changes_;
  size_t fallBacks_ = 0;
  int loopDepth_ = 0;
  size_t loopSteps_ = 0;

  // Scratch space for one rule at a time.
  std::vector<Arg> args_;
  std::vector<Result> results_;
  std::vector<Inferred> outputs_;
  ArgArena lists_;
  const Inferred* missing_ = nullptr;
};

}  // namespace metatrace
