#include "metatrace/graph/graph_builder.h"
#include "saved/format.h"

#include <fmt/core.h>
#include <llvm/ADT/DenseSet.h>
#include <llvm/ADT/STLExtras.h>
#include <llvm/ADT/StringRef.h>

#include <algorithm>
#include <map>

namespace metatrace::saved {
namespace {

/// Checks that the blocks form a tree, and that each value is defined once, before it is used, in the block that uses
/// it. A block that no node takes is allowed: a call that failed in a trace leaves one.
class BlockVerifier {
public:
  explicit BlockVerifier(const Graph& graph)
      : graph_(graph), homes_(graph.values.size(), kNoId), depths_(graph.blocks.size()), isPlaced_(graph.nodes.size()) {
  }

  /// Call it for each block in order.
  void verify(BlockId id) {
    id_ = id;
    const Block& block = graph_.blocks[id];
    names_ = llvm::DenseSet<llvm::StringRef>(block.inputs.size() + block.nodes.size());
    for (const ValueId input : block.inputs) define(input);
    for (const NodeId node : block.nodes) {
      if (isPlaced_[node]) throw InputError(fmt::format("node {} runs twice", node));
      isPlaced_[node] = true;
      use(graph_.nodes[node].args);
      forEachValue(graph_.nodes[node].outputs, [this](ValueId value) { define(value); });
    }
    use(block.outputs);
  }

private:
  void define(ValueId value) {
    const std::string_view name = graph_.values[value].name;
    if (homes_[value] != kNoId) throw InputError(fmt::format("the value {} is defined twice", name));
    if (!names_.insert(name).second) throw InputError(fmt::format("two values are named {}", name));
    homes_[value] = id_;
  }

  void use(std::span<const Arg> args) {
    for (const Arg& arg : args) {
      if (arg.isList()) use(arg.list());
      if (arg.kind() == Arg::Kind::Graph) enclose(arg.graph());
      if (arg.isTensor()) throw InputError("an argument is a tensor that is no value of the graph");
      if (arg.kind() == Arg::Kind::Value && homes_[arg.value()] != id_)
        throw InputError(
            fmt::format("the value {} is used, but not defined before that", graph_.values[arg.value()].name));
    }
  }

  void enclose(BlockId inner) {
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
  std::vector<size_t> depths_;
  std::vector<bool> isPlaced_;
};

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

void verifyStructure(const Graph& graph) {
  BlockVerifier verifier(graph);
  for (BlockId block = 0; block < graph.blocks.size(); ++block) verifier.verify(block);
  verifyInputs(graph);

  if (!graph.outputRoles.empty() && graph.outputRoles.size() != graph.top().outputs.size())
    throw InputError("the outputs and their roles differ in number");
  const size_t end = graph.top().nodes.size();
  for (const Value& value : graph.values)
    if (value.droppedAt != kNoId && value.droppedAt > end)
      throw InputError(fmt::format("{} is dropped after the end of the graph", value.name));
  size_t position = 0;
  for (const Precondition& precondition : graph.preconditions) {
    if (precondition.position < position || precondition.position > end)
      throw InputError("a precondition is out of order, or after the end of the graph");
    position = precondition.position;
  }
}

}  // namespace metatrace::saved
