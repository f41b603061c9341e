#pragma once

#include "metatrace/graph/graph.h"
#include "metatrace/tensor/modes.h"

namespace metatrace {

/// Where and how a call runs. Each field becomes the Node's of the same name.
struct CallSite {
  Location location = {};
  bool isGradEnabled = false;
  std::optional<DType> cpuAutocast = std::nullopt;
  std::optional<DType> cudaAutocast = std::nullopt;
  Phase phase = Phase::Forward;
  StreamId stream = 0;
  uint32_t castCache = 0;
  DType defaultDType = DType::Float32;
};

CallSite siteOf(const Node& node);
/// Those that a top-level call runs under.
Modes modesAt(const CallSite& site, const Target& target);

/// Assembles a Graph without inferring anything. Every frontend, the Tracer and the Rewriter build through it.
///
/// Names are copied. Other text and lists, as in arguments and locations, must live as long as the graph: `arena()`
/// keeps them. Formulas belong to `env()`. Ids must be this builder's. `verifyGraph` checks the result.
class GraphBuilder {
public:
  /// Going past either throws InputError.
  static constexpr size_t kDeepestSubgraph = 64;
  static constexpr size_t kMostNodes = 2'000'000;

  explicit GraphBuilder(const RuleTable& rules = RuleTable::builtin(), ShapeEnv env = ShapeEnv());
  GraphBuilder(const GraphBuilder&) = delete;
  GraphBuilder& operator=(const GraphBuilder&) = delete;
  ~GraphBuilder();

  /// The graph so far. Its drops, checks, definitions and uses are filled in by `finish`.
  const Graph& graph() const { return *graph_; }
  ShapeEnv& env() { return graph_->env; }
  ArgArena& arena() { return graph_->arena; }
  void reserve(size_t nodes, size_t values, size_t records);

  /// Opens a subgraph, with names of its own. Later calls add to it until `endBlock`. The top block starts open.
  BlockId beginBlock();
  void endBlock(std::vector<Arg> outputs);

  /// Both throw InputError if the open block has that name already. `details` count only in the top block.
  ValueId addInput(std::string_view name, Input details = {});
  /// For an output of the next call.
  ValueId addValue(std::string_view name);
  /// A value of the open block.
  std::optional<ValueId> find(std::string_view name) const;
  /// Replaces all that `Graph::inputs` says at `position`, bar the value.
  void describeInput(size_t position, Input details);

  /// Returns the index for `setRecord`. Values may share one.
  uint32_t addRecord(Record record);
  void setRecord(ValueId value, uint32_t record) { graph_->values[value].record = record; }
  void mark(ValueId value, Input::Kind kind) { graph_->values[value].mark = kind; }
  /// Needed only for a symbol that `bindingsInRecords` does not bind, or binds to another size.
  void bindData(DataBinding binding) { graph_->dataBindings.push_back(binding); }

  /// Null if the operator is not known.
  const Rule* findRule(std::string_view op) const;
  /// Looks the operator up and binds the arguments to its schema. Throws InputError if they do not fit it. An operator
  /// that is not known, or that is given an argument which its schema lacks, gives a node without a rule.
  NodeId addCall(std::string_view op, std::span<const NamedArg> args, std::span<const Arg> outputs,
                 const CallSite& site = {}, std::string_view name = {});
  /// Adds a node without a rule, whether or not there is one.
  NodeId addOpaqueCall(std::string_view op, std::span<const NamedArg> args, std::span<const Arg> outputs,
                       const CallSite& site = {}, std::string_view name = {});
  /// Calls the operator of `like`, a node of any graph, with other arguments in the same order.
  NodeId addCallLike(const Node& like, std::span<const Arg> args, std::span<const Arg> outputs, const CallSite& site,
                     std::string_view name = {});
  /// For a frontend that learns the results by trying the call: it either names them, or takes the call back.
  void setOutputs(NodeId call, std::span<const Arg> outputs);
  void removeLastCall();
  /// Gives a call another operator with the same parameters, such as its in-place form. Throws InputError otherwise.
  void replaceOperator(NodeId call, std::string_view op);
  /// For one that learns it from the results.
  void setDefaultDType(NodeId call, DType dtype) { graph_->nodes[call].defaultDType = dtype; }

  /// Adds a check to the top block, after its first `afterCalls` calls, or after all so far.
  void addCheck(SymBool condition, const Origin& origin, std::optional<size_t> afterCalls = std::nullopt);
  /// Says that the frontend reports every value that its program lets go of. Without it, drops are ignored.
  void recordLifetimes() { graph_->hasLifetimes = true; }
  /// Drops a value of the top block at such a point, or after its last use if that is later. An output stays.
  void drop(ValueId value, std::optional<size_t> afterCalls = std::nullopt);

  /// A condition that is there already is not added again.
  void addLayoutChoice(Guard choice);
  void addOutputRole(OutputRole role);
  void addWarning(std::string sentence) { graph_->warnings.push_back(std::move(sentence)); }
  void addRemark(Remark remark) { graph_->remarks.push_back(std::move(remark)); }
  void setOldGradients(OldGradients old) { graph_->oldGradients = old; }
  void setDefaultSizes(std::vector<InputSizes> sizes) { graph_->defaultSizes = std::move(sizes); }
  void setTarget(const Target& target) { graph_->target = target; }
  void setPickedFor(PickedFor parts) { graph_->pickedFor = parts; }
  void setHasRecordedOffsets(bool hasOffsets) { graph_->hasRecordedOffsets = hasOffsets; }
  void setHasPureCalls(bool arePure) { graph_->hasPureCalls = arePure; }
  /// For a joint graph, whose roles say which of `outputs` are gradients: the calls after the last one that makes any
  /// other output are the backward pass. It does nothing to a graph without gradients.
  void findBackwardPass(std::span<const Arg> outputs);

  // For a format with scopes or numbers of its own. Its reader sees to it that a block's names are unique.

  /// A value that `find` does not know.
  ValueId addUnscopedValue(std::string_view name);
  void rename(ValueId value, std::string_view name);
  /// Makes `details.value` the next input of any block.
  void addInputTo(BlockId block, Input details);
  /// Replaces every block. Their `nodes` are calls.
  void setBlocks(std::vector<Block> blocks);

  /// Ends the top block. The builder is of no use afterwards.
  std::shared_ptr<const Graph> finish(std::vector<Arg> outputs);

private:
  NodeId append(Node node, std::span<const Arg> outputs, const CallSite& site, std::string_view name);

  struct State;
  std::shared_ptr<Graph> graph_;
  std::unique_ptr<State> state_;
};

/// Binds each unbacked symbol to the first value whose record has it as a bare size.
std::vector<DataBinding> bindingsInRecords(const Graph& graph);

}  // namespace metatrace
