#include "pt2/meta_ties.h"

#include <llvm/ADT/DenseMap.h>
#include <llvm/ADT/SetVector.h>
#include <llvm/ADT/StringMap.h>
#include <llvm/ADT/Twine.h>

namespace metatrace::pt2 {
namespace {

bool areAlike(const Graph& graph, const Input& first, const Input& second) {
  const TensorMeta& a = std::get<TensorRecord>(*graph.recordOf(first.value)).meta;
  const TensorMeta& b = std::get<TensorRecord>(*graph.recordOf(second.value)).meta;
  auto same = [](SymInt x, SymInt y) { return x.isSameAs(y); };
  return a.dtype == b.dtype && same(a.offset, b.offset) && std::ranges::equal(a.sizes, b.sizes, same) &&
         std::ranges::equal(a.strides, b.strides, same);
}

}  // namespace

void tieMetaParameters(Graph& graph) {
  llvm::DenseMap<ValueId, Input*> parameters;
  llvm::StringMap<Input*> unread;
  uint32_t nextStorage = 0;
  for (Input& input : graph.inputs) {
    if (input.storage != kNoId) nextStorage = std::max(nextStorage, input.storage + 1);
    const auto* record = std::get_if<TensorRecord>(graph.recordOf(input.value));
    if (input.kind == Input::Kind::Parameter && record && record->device.isMeta())
      parameters[input.value] = unread[input.target] = &input;
  }
  if (parameters.empty()) return;
  auto forEachRead = [&](const auto& visit) {
    for (const Node& node : graph.nodes)
      forEachValue(node.args, [&](ValueId value) {
        if (Input* read = parameters.lookup(value)) visit(node, *read);
      });
  };
  forEachRead([&](const Node&, const Input& read) { unread.erase(read.target); });

  llvm::SetVector<Input*> tiedTables;
  forEachRead([&](const Node& node, Input& read) {
    const std::string_view name = read.target.substr(read.target.rfind('.') + 1);
    const std::string target = std::string(node.location.module).append(".").append(name);
    Input* own = unread.lookup(target);
    if (!own || !areAlike(graph, *own, read)) return;
    if (read.storage == kNoId) read.storage = nextStorage++;
    own->storage = read.storage;
    unread.erase(target);
    if (node.op == "aten.embedding.default") tiedTables.insert(&read);
  });

  // An encoder and a decoder of Transformers share their embedding through a module that only holds it.
  if (tiedTables.size() != 1) return;
  for (const auto& entry : unread)
    if (("." + entry.first()).str().ends_with(".shared.weight") && areAlike(graph, *entry.second, *tiedTables[0]))
      entry.second->storage = tiedTables[0]->storage;
}

}  // namespace metatrace::pt2
