#include "metatrace/analysis/liveness.h"

#include "metatrace/support/interruption.h"
#include "metatrace/symbolic/extremes.h"
#include "metatrace/tensor/format.h"
#include "walk.h"

#include <llvm/ADT/DenseMap.h>
#include <llvm/ADT/STLExtras.h>

namespace metatrace {
namespace {

using namespace analysis;

constexpr uint32_t kForever = UINT32_MAX;

MemoryKind kindOf(Input::Kind kind) {
  switch (kind) {
  case Input::Kind::User: return MemoryKind::Inputs;
  case Input::Kind::Gradient: return MemoryKind::Gradients;
  case Input::Kind::OptimizerState: return MemoryKind::OptimizerState;
  default: return MemoryKind::Weights;
  }
}

/// The module of `layers.0.weight`, or of its state `layers.0.weight.exp_avg`.
std::string_view ownerOf(const Input& input) {
  std::string_view path = input.kind == Input::Kind::User ? "" : input.target;
  for (int parts = input.kind == Input::Kind::OptimizerState ? 2 : 1; parts > 0; --parts)
    path = path.substr(0, path.rfind('.') == std::string_view::npos ? 0 : path.rfind('.'));
  return path;
}

class LivenessWalk {
public:
  LivenessWalk(const Inference& inference, const MemoryOptions& options)
      : inference_(inference), graph_(*inference.graph), options_(options), bufferOf_(graph_.values.size(), kNoId),
        callsBeforeDrops_(callsBeforeDrops(graph_)) {}

  Liveness run() {
    for (const Input& input : graph_.inputs) addInput(input);
    std::vector<uint32_t> stepOfTopNode;
    for (const NodeId id : graph_.top().calls) {
      addNode(id);
      stepOfTopNode.push_back(step() - 1);
    }
    for (const Input& input : graph_.inputs) keepAsRecorded(input.value, stepOfTopNode);
    if (graph_.hasLifetimes)
      for (const NodeId id : graph_.top().calls)
        forEachValue(graph_.nodes[id].outputs, [&](ValueId value) { keepAsRecorded(value, stepOfTopNode); });
    keepOutputs();
    for (Buffer& buffer : result_.buffers) buffer.last = std::min(buffer.last, std::max(step(), 1U) - 1);
    llvm::stable_sort(result_.buffers, [](const Buffer& a, const Buffer& b) { return a.first < b.first; });
    return std::move(result_);
  }

private:
  uint32_t step() const { return result_.steps.size(); }

  bool counts(Device device) const {
    const std::optional<Device>& wanted = options_.device;
    return !wanted ||
           (wanted->type == device.type && (wanted->index < 0 || wanted->index == std::max<int16_t>(device.index, 0)));
  }

  void measure(const Storage& storage, Buffer& buffer) {
    SymInt bytes = storage.nbytes();
    if (inference_.env.dependsOnData(bytes)) {
      const auto [entry, isNew] = bounds_.try_emplace(bytes.node());
      if (isNew) entry->second = boundOverData(inference_.env, bytes);
      buffer.isUpperBound = entry->second.has_value();
      bytes = entry->second.value_or(bytes);
    }
    buffer.bytes = options_.rounding == 1 ? bytes : ceilDiv(bytes, options_.rounding) * options_.rounding;
  }

  /// Returns the buffer if the value is the first on its storage.
  Buffer* define(ValueId value, uint32_t first) {
    const Storage* storage = inference_.values[value].storage();
    if (!storage || !counts(storage->device())) return nullptr;
    const auto [entry, isNew] = byStorage_.try_emplace(storage, result_.buffers.size());
    Buffer& buffer =
        isNew ? result_.buffers.emplace_back(Buffer{.values = {}, .first = first}) : result_.buffers[entry->second];
    bufferOf_[value] = entry->second;
    buffer.values.push_back(value);
    buffer.last = std::max(buffer.last, step());
    if (isNew) measure(*storage, buffer);
    const std::optional<Input::Kind> mark = graph_.values[value].mark;
    if (mark && buffer.kind == MemoryKind::Activations) buffer.kind = kindOf(*mark);
    return isNew ? &buffer : nullptr;
  }

  void keep(ValueId value, uint32_t until) {
    if (bufferOf_[value] == kNoId) return;
    uint32_t& last = result_.buffers[bufferOf_[value]].last;
    last = std::max(last, until);
  }

  void keepAsRecorded(ValueId value, const std::vector<uint32_t>& stepOfTopNode) {
    const uint32_t dropped = callsBeforeDrops_[value];
    if (dropped != 0) keep(value, dropped == kNoId ? kForever : stepOfTopNode[dropped - 1]);
  }

  void addInput(const Input& input) {
    if (Buffer* buffer = define(input.value, 0)) {
      buffer->kind = kindOf(input.kind);
      buffer->location.module = ownerOf(input);
    }
  }

  void addMade(ValueId value, NodeId id, uint32_t first) {
    if (Buffer* buffer = define(value, first)) {
      buffer->node = id;
      buffer->location = graph_.nodes[id].location;
    }
  }

  void addSubgraph(NodeId owner, const Block& block) {
    for (const ValueId input : block.inputs) addMade(input, owner, step());
    for (const NodeId id : block.nodes) addNode(id);
    forEachValue(block.outputs, [&](ValueId value) { keep(value, std::max(step(), 1U) - 1); });
  }

  void addNode(NodeId id) {
    checkInterruption();
    const Node& node = graph_.nodes[id];
    const uint32_t start = step();
    if (options_.countsSubgraphs)
      forEachSubgraph(node.args, [&](BlockId block) { addSubgraph(id, graph_.blocks[block]); });
    forEachValue(node.args, [&](ValueId value) { keep(value, step()); });
    // A loop fills its results as it goes.
    forEachValue(node.outputs,
                 [&](ValueId value) { addMade(value, id, node.regionKind() == Region::Kind::Loop ? start : step()); });
    noteGrowth(node);
    result_.steps.push_back(id);
  }

  /// A storage has only its last size, which is too much for the steps before `resize_` or `out=` makes it so.
  void noteGrowth(const Node& node) {
    if (!node.rule || node.isRegion()) return;
    for (size_t i = 0; i < node.args.size(); ++i) {
      const MetaTensor* before = node.schema->parameters()[i].isMutated ? tensorOf(inference_, node.args[i]) : nullptr;
      if (!before) continue;
      forEachValue(node.outputs, [&](ValueId value) {
        const MetaTensor* after = inference_.values[value].tensor();
        if (bufferOf_[value] != kNoId && after->storage() == before->storage() &&
            !inference_.env.proves(after->numel() <= before->numel()))
          result_.buffers[bufferOf_[value]].isUpperBound = true;
      });
    }
  }

  void keepOutputs() {
    const std::vector<Arg>& outputs = graph_.top().outputs;
    forEachValue(outputs, [&](ValueId value) { keep(value, kForever); });
    for (size_t i = 0; i < graph_.outputRoles.size(); ++i) {
      if (!graph_.outputRoles[i].kind.starts_with("gradient_to_") || outputs[i].kind() != Arg::Kind::Value) continue;
      const uint32_t index = bufferOf_[outputs[i].value()];
      if (index != kNoId && result_.buffers[index].node != kNoId) result_.buffers[index].kind = MemoryKind::Gradients;
    }
  }

  const Inference& inference_;
  const Graph& graph_;
  const MemoryOptions& options_;
  Liveness result_;
  std::vector<uint32_t> bufferOf_, callsBeforeDrops_;
  llvm::DenseMap<const Storage*, uint32_t> byStorage_;
  llvm::DenseMap<const detail::Node*, std::optional<SymInt>> bounds_;
};

}  // namespace

std::string_view name(MemoryKind kind) {
  constexpr std::string_view kNames[] = {"weights", "inputs", "activations", "gradients", "optimizer_state"};
  return kNames[static_cast<size_t>(kind)];
}

Liveness findLiveness(const Inference& inference, const MemoryOptions& options) {
  if (options.rounding < 1) throw InputError(fmt::format("sizes cannot be rounded to {} bytes", options.rounding));
  Liveness liveness = LivenessWalk(inference, options).run();
  if (options.device && liveness.buffers.empty())
    throw InputError(fmt::format("no tensor of this graph is on {}", *options.device));
  return liveness;
}

}  // namespace metatrace
