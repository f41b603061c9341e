#include "metatrace/graph/verifier.h"

#include "metatrace/graph/builder.h"
#include "metatrace/graph/formulas.h"
#include "metatrace/symbolic/replay.h"

#include <fmt/core.h>
#include <llvm/ADT/DenseSet.h>
#include <llvm/ADT/STLExtras.h>
#include <llvm/ADT/StringRef.h>

#include <algorithm>
#include <map>

namespace metatrace {
namespace {

void requireBelow(size_t limit, uint32_t id, std::string_view what) {
  if (id >= limit) throw InputError(fmt::format("{} {} is out of range", what, id));
}

class BlockVerifier {
public:
  explicit BlockVerifier(const Graph& graph)
      : graph_(graph), homes_(graph.values.size(), kNoId), depths_(graph.blocks.size()), isPlaced_(graph.nodes.size()),
        isDropped_(graph.values.size()) {}

  /// Call it for each block in order.
  void verify(BlockId id) {
    id_ = id;
    const Block& block = graph_.blocks[id];
    names_ = llvm::DenseSet<llvm::StringRef>(block.inputs.size() + block.calls.size());
    for (const ValueId input : block.inputs) define(input, kNoId);
    std::vector<NodeId> calls;
    for (const NodeId node : block.nodes) {
      requireBelow(graph_.nodes.size(), node, "node");
      if (isPlaced_[node]) throw InputError(fmt::format("node {} runs twice", node));
      isPlaced_[node] = true;
      if (graph_.nodes[node].isCall()) calls.push_back(node);
      verifyNode(node);
    }
    if (calls != block.calls) throw InputError(fmt::format("the calls of block {} are not those among its nodes", id));
    use(block.outputs);
  }

  /// Call it after the last block.
  void verifyLinks() const {
    for (const auto& [value, node] : definitions_)
      if (graph_.values[value].definition != node || graph_.values[value].block != homes_[value])
        throw InputError(fmt::format("the value {} does not say where it is defined", graph_.values[value].name));
  }

private:
  void verifyNode(NodeId id) {
    const Node& node = graph_.nodes[id];
    use(node.args);
    if (!node.isCall()) return verifyMarker(node);
    if (node.args.size() != (node.schema ? node.schema->parameters().size() : node.argNames.size()))
      throw InputError(fmt::format("the arguments of node {} and their names differ in number", id));
    for (const Arg& output : node.outputs)
      if (!output.isNone()) define(output.value(), id);
  }

  void verifyMarker(const Node& node) {
    if (id_ != kTopBlock) throw InputError(fmt::format("block {} has a drop or a check, but is a subgraph", id_));
    if (!node.outputs.empty()) throw InputError("a drop or a check has a result");
    if (node.kind == Node::Kind::Check) {
      if (node.args.size() != 2 || node.args[0].kind() != Arg::Kind::Bool || node.args[1].kind() != Arg::Kind::String)
        throw InputError("a check does not take a condition and a reason");
      if (node.cause != kNoId) requireBelow(graph_.callCount, node.cause, "call");
      return;
    }
    if (!graph_.hasLifetimes) throw InputError("a value is dropped, but the graph has no lifetimes");
    for (const Arg& arg : node.args) isDropped_[arg.value()] = true;
  }

  void define(ValueId value, NodeId node) {
    requireBelow(graph_.values.size(), value, "value");
    const std::string_view name = graph_.values[value].name;
    if (homes_[value] != kNoId) throw InputError(fmt::format("the value {} is defined twice", name));
    if (!names_.insert(name).second) throw InputError(fmt::format("two values are named {}", name));
    homes_[value] = id_;
    definitions_.emplace_back(value, node);
  }

  void use(std::span<const Arg> args) {
    for (const Arg& arg : args) {
      if (arg.isList()) use(arg.list());
      if (arg.kind() == Arg::Kind::Graph) enclose(arg.graph());
      if (arg.isTensor()) throw InputError("an argument is a tensor that is no value of the graph");
      if (arg.kind() != Arg::Kind::Value) continue;
      requireBelow(graph_.values.size(), arg.value(), "value");
      const std::string_view name = graph_.values[arg.value()].name;
      if (homes_[arg.value()] != id_)
        throw InputError(fmt::format("the value {} is used, but not defined before that", name));
      if (isDropped_[arg.value()]) throw InputError(fmt::format("the value {} is used after it is dropped", name));
    }
  }

  void enclose(BlockId inner) {
    requireBelow(graph_.blocks.size(), inner, "block");
    if (inner <= id_) throw InputError(fmt::format("block {} takes block {}, which does not follow it", id_, inner));
    if (depths_[inner] != 0) throw InputError(fmt::format("block {} is taken twice", inner));
    depths_[inner] = depths_[id_] + 1;
    if (depths_[inner] > GraphBuilder::kDeepestSubgraph) throw InputError("subgraphs are nested more than 64 deep");
  }

  const Graph& graph_;
  BlockId id_ = kTopBlock;
  llvm::DenseSet<llvm::StringRef> names_;
  /// By value, the block that has defined it.
  std::vector<BlockId> homes_;
  std::vector<std::pair<ValueId, NodeId>> definitions_;
  std::vector<size_t> depths_;
  std::vector<bool> isPlaced_, isDropped_;
};

void verifyTables(const Graph& graph) {
  if (graph.blocks.empty()) throw InputError("it has no top block");
  if (graph.callCount > graph.nodes.size()) throw InputError("it counts more calls than it has nodes");
  for (NodeId id = 0; id < graph.nodes.size(); ++id)
    if (graph.nodes[id].isCall() != (id < graph.callCount))
      throw InputError("the calls are not numbered before the other nodes");
  for (const Value& value : graph.values)
    if (value.record != kNoId) requireBelow(graph.records.size(), value.record, "record");
  for (const Guard& choice : graph.layoutChoices)
    if (choice.origin.node != kNoId) requireBelow(graph.callCount, choice.origin.node, "call");
  if (!graph.outputRoles.empty() && graph.outputRoles.size() != graph.top().outputs.size())
    throw InputError("the outputs and their roles differ in number");
}

void verifyDataBindings(const Graph& graph) {
  llvm::DenseSet<const Symbol*> bound;
  ValueId last = 0;
  for (const DataBinding& binding : graph.dataBindings) {
    requireBelow(graph.values.size(), binding.value, "value");
    const Symbol* symbol = graph.env.asSymbol(binding.symbol);
    if (!symbol || !symbol->isUnbacked) throw InputError("a data binding is for no unbacked symbol");
    if (!bound.insert(symbol).second) throw InputError(fmt::format("{} is bound twice", symbol->name));
    if (std::exchange(last, binding.value) > binding.value) throw InputError("the data bindings are out of order");
  }
}

void verifyInputs(const Graph& graph) {
  auto isSame = [](const Input& input, ValueId value) { return input.value == value; };
  if (!std::ranges::equal(graph.inputs, graph.top().inputs, isSame))
    throw InputError("the inputs are not those of the top block");

  std::map<uint32_t, Device> devices;
  for (const Input& input : graph.inputs) {
    const std::string_view name = graph.values[input.value].name;
    auto isReal = [](const Arg& arg) { return arg.isNumber() && arg.kind() != Arg::Kind::Complex; };
    if (!llvm::all_of(input.elements, isReal)) throw InputError(fmt::format("an element of {} is no number", name));
    const auto* tensor = std::get_if<TensorRecord>(graph.recordOf(input.value));
    if (tensor && input.storage != kNoId &&
        devices.try_emplace(input.storage, tensor->device).first->second != tensor->device)
      throw InputError(fmt::format("{} shares a storage with an input on another device", name));
  }
}

}  // namespace

void verifyGraph(const Graph& graph) {
  verifyTables(graph);
  BlockVerifier verifier(graph);
  for (BlockId block = 0; block < graph.blocks.size(); ++block) verifier.verify(block);
  verifier.verifyLinks();
  verifyInputs(graph);
  verifyDataBindings(graph);
  partsInOrder(graph.env, formulasOf(graph));  // It throws for a formula of another environment.
}

}  // namespace metatrace
