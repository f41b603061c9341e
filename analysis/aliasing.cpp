#include "metatrace/analysis/buffers.h"
#include "walk.h"

#include <llvm/ADT/DenseSet.h>
#include <llvm/ADT/StringRef.h>

namespace metatrace {
namespace {

using namespace analysis;
using Storages = llvm::DenseSet<const Storage*>;

void addStorages(const Inference& inference, std::span<const Arg> args, Storages& storages) {
  forEachValue(args, [&](ValueId value) {
    if (const MetaTensor* tensor = inference.values[value].tensor()) storages.insert(tensor->storage().get());
  });
}

/// Propagation counts a write to every operand of a node that it cannot see into. These are the storages that have no
/// other writer.
Storages doubtfulWrites(const Inference& inference) {
  Storages doubtful, certain;
  for (const Gap& gap : inference.gaps) addStorages(inference, inference.graph->nodes[gap.node].args, doubtful);
  for (const Node& node : inference.graph->nodes) {
    const std::optional<size_t> train = node.rule ? node.schema->find("train") : std::nullopt;
    if (node.regionKind() == Region::Kind::Loop || (train && stemOf(node.op).ends_with("dropout_"))) {
      addStorages(inference, node.args, doubtful);
      continue;
    }
    for (size_t i = 0; node.rule && !node.isRegion() && node.rule->writesData && i < node.args.size(); ++i)
      if (node.schema->parameters()[i].isMutated) addStorages(inference, node.args.subspan(i, 1), certain);
  }
  for (const Storage* storage : certain) doubtful.erase(storage);
  return doubtful;
}

/// The values whose sizes or strides an operator such as `t_` or `resize_` sets.
llvm::DenseSet<ValueId> relaidValues(const Graph& graph) {
  llvm::DenseSet<ValueId> values;
  for (const Node& node : graph.nodes) {
    if (!node.rule || node.isRegion() || node.rule->writesData || node.args.empty()) continue;
    const bool isAutograds = stemOf(node.op) == "detach_" || stemOf(node.op) == "requires_grad_";
    if (node.schema->parameters()[0].isMutated && !isAutograds)
      forEachValue(node.args.first(1), [&](ValueId value) { values.insert(value); });
  }
  return values;
}

}  // namespace

Aliasing findAliasing(const Inference& inference) {
  const Graph& graph = *inference.graph;
  const Storages doubtful = doubtfulWrites(inference);
  const llvm::DenseSet<ValueId> relaid = relaidValues(graph);
  llvm::DenseSet<llvm::StringRef> replaced;
  for (const OutputRole& role : graph.outputRoles)
    if (role.kind.ends_with("_mutation")) replaced.insert(role.target);

  Aliasing aliasing;
  llvm::DenseMap<const Storage*, std::vector<ValueId>> inputsOn;
  for (const Input& input : graph.inputs) {
    const MetaTensor* tensor = inference.values[input.value].tensor();
    if (!tensor) continue;
    const Storage* storage = tensor->storage().get();
    inputsOn[storage].push_back(input.value);
    const bool isReplaced =
        relaid.contains(input.value) ||
        replaced.contains(input.kind == Input::Kind::User ? graph.values[input.value].name : input.target);
    if (isReplaced || storage->version() != 0)
      aliasing.mutatedInputs.push_back({input.value, isReplaced || !doubtful.contains(storage)});
  }
  forEachValue(graph.top().outputs, [&](ValueId output) {
    if (const MetaTensor* tensor = inference.values[output].tensor())
      for (const ValueId input : inputsOn.lookup(tensor->storage().get()))
        aliasing.outputAliases.emplace_back(output, input);
  });
  return aliasing;
}

}  // namespace metatrace
