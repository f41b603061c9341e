#include "meta_ties.h"

#include <llvm/ADT/DenseMap.h>
#include <llvm/ADT/SetVector.h>
#include <llvm/ADT/StringMap.h>
#include <llvm/ADT/Twine.h>

namespace metatrace::analysis {

std::map<ValueId, ValueId> standInsForUnread(const Inference& inference) {
  const Graph& graph = *inference.graph;
  llvm::DenseMap<ValueId, const Input*> parameters;
  llvm::StringMap<const Input*> unread;
  for (const Input& input : graph.inputs) {
    const auto* record = std::get_if<TensorRecord>(graph.recordOf(input.value));
    if (input.kind == Input::Kind::Parameter && record && record->device.isMeta() &&
        inference.values[input.value].tensor())
      parameters[input.value] = &input;
  }
  for (const auto& [value, input] : parameters)
    if (llvm::all_of(graph.usesOf(value), [](const Use& use) { return use.node == kNoId; }))
      unread[input->target] = input;
  auto forEachRead = [&](const auto& visit) {
    for (const Node& node : graph.calls())
      forEachValue(node.args, [&](ValueId value) {
        if (const Input* read = parameters.lookup(value)) visit(node, *read);
      });
  };
  auto areAlike = [&](const Input& first, const Input& second) {
    const MetaTensor& a = *inference.values[first.value].tensor();
    const MetaTensor& b = *inference.values[second.value].tensor();
    return a.dtype() == b.dtype() &&
           std::ranges::equal(a.sizes(), b.sizes(), [](SymInt x, SymInt y) { return x.isSameAs(y); });
  };

  std::map<ValueId, ValueId> standIns;
  llvm::SetVector<const Input*> tiedTables;
  forEachRead([&](const Node& node, const Input& read) {
    const std::string module = std::string(node.location.module) + ".";
    const std::string_view name = read.target.substr(read.target.rfind('.') + 1);
    const std::string target = module + std::string(name);
    const Input* own = unread.lookup(target);
    // A module may well read its child's parameter in place of its own.
    if (!own || read.target.starts_with(module) || !areAlike(*own, read)) return;
    standIns[own->value] = read.value;
    unread.erase(target);
    if (node.rule && node.rule->isEmbedding) tiedTables.insert(&read);
  });

  // Transformers also keeps tied parameters in modules that only hold them: the embedding that an encoder and a decoder
  // share, and the bias of a head's decoder.
  llvm::StringMap<const Input*> byTarget;
  for (const auto& [value, input] : parameters) byTarget[input->target] = input;
  for (const auto& entry : unread) {
    llvm::StringRef key = entry.first();
    const Input* read = nullptr;
    if (("." + key).str().ends_with(".shared.weight") && tiedTables.size() == 1) read = tiedTables[0];
    if (key.consume_back(".bias")) read = byTarget.lookup((key + ".decoder.bias").str());
    if (read && areAlike(*entry.second, *read)) standIns[entry.second->value] = read->value;
  }
  return standIns;
}

}  // namespace metatrace::analysis
