#include "metatrace/analysis/buffers.h"
#include "metatrace/graph/call_log.h"
#include "metatrace/tensor/strides.h"

#include <llvm/ADT/DenseSet.h>
#include <llvm/ADT/StringRef.h>

namespace metatrace {
namespace {

bool hasSameLayout(const MetaTensor& a, const MetaTensor& b) {
  return a.sharesStorageWith(b) && a.offset().isSameAs(b.offset()) && areEqual(a.sizes(), b.sizes()).isTrue() &&
         areEqual(a.strides(), b.strides()).isTrue();
}

/// The tensors that an operator such as `t_` or `resize_` gives other sizes or strides.
llvm::DenseSet<const void*> relaidTensors(const Inference& inference) {
  llvm::DenseSet<const void*> tensors;
  for (NodeId id = 0; id < inference.graph->callCount; ++id) {
    const LoggedCall* call = inference.calls->of(id);
    if (!call) continue;
    for (const auto& [before, after] : call->changes)
      if (!hasSameLayout(before, after)) tensors.insert(before.identity());
  }
  return tensors;
}

}  // namespace

Aliasing findAliasing(const Inference& inference) {
  const Graph& graph = *inference.graph;
  const llvm::DenseSet<const void*> relaid = relaidTensors(inference);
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
        relaid.contains(tensor->identity()) ||
        replaced.contains(input.kind == Input::Kind::User ? graph.values[input.value].name : input.target);
    // Propagation also counts a write to each operand of a node that it cannot see into.
    if (isReplaced || storage->version() != 0)
      aliasing.mutatedInputs.push_back({input.value, isReplaced || inference.calls->isWritten(*storage)});
  }
  forEachValue(graph.top().outputs, [&](ValueId output) {
    if (const MetaTensor* tensor = inference.values[output].tensor())
      for (const ValueId input : inputsOn.lookup(tensor->storage().get()))
        aliasing.outputAliases.emplace_back(output, input);
  });
  return aliasing;
}

}  // namespace metatrace
