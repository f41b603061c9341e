#include "onnx/ordering.h"

#include "metatrace/graph/builder.h"
#include "onnx/constants.h"

#include <fmt/core.h>
#include <llvm/ADT/DenseMap.h>
#include <llvm/ADT/DenseSet.h>
#include <llvm/ADT/STLExtras.h>
#include <llvm/ADT/StringRef.h>

namespace metatrace::onnx {
namespace {

ByteList namesUsedBy(const NodeMessage& node, size_t depth);

void addOuterNames(Bytes bytes, size_t depth, ByteList& names) {
  if (depth > GraphBuilder::kDeepestSubgraph) throw InputError("subgraphs are nested more than 64 deep");
  PageBudget pages(nullptr);
  const GraphMessage graph = decodeGraph(bytes, pages);
  llvm::DenseSet<llvm::StringRef> own;
  ByteList used;
  for (const Bytes input : graph.inputs) own.insert(nameOfValue(input));
  for (const Bytes tensor : graph.initializers) own.insert(nameOfTensor(tensor));
  for (const Bytes tensor : graph.sparseInitializers) own.insert(nameOfSparseTensor(tensor));
  for (const Bytes output : graph.outputs) used.push_back(nameOfValue(output));
  for (const Bytes each : graph.nodes) {
    const NodeMessage node = decodeNode(each);
    own.insert(node.outputs.begin(), node.outputs.end());
    used.append(namesUsedBy(node, depth));
  }
  llvm::copy_if(used, std::back_inserter(names), [&](Bytes name) { return !own.contains(name); });
}

ByteList namesUsedBy(const NodeMessage& node, size_t depth) {
  ByteList names = node.inputs;
  for (const Bytes bytes : node.attributes)
    if (const AttributeMessage attribute = decodeAttribute(bytes); attribute.type == AttributeMessage::Type::Graph)
      for (const Bytes graph : attribute.parts) addOuterNames(graph, depth + 1, names);
  return names;
}

}  // namespace

std::vector<Bytes> inRunningOrder(const std::vector<Bytes>& nodes) {
  llvm::DenseMap<llvm::StringRef, size_t> makers;
  for (size_t i = 0; i < nodes.size(); ++i)
    for (const Bytes output : decodeNode(nodes[i]).outputs)
      if (!output.empty()) makers.try_emplace(output, i);

  enum class State : uint8_t { New, Waiting, Placed };
  std::vector<State> states(nodes.size());
  std::vector<Bytes> ordered;
  std::vector<std::pair<size_t, ByteList>> waiting;
  auto wait = [&](size_t node) {
    states[node] = State::Waiting;
    waiting.emplace_back(node, namesUsedBy(decodeNode(nodes[node]), 0));
  };
  for (size_t first = 0; first < nodes.size(); ++first) {
    if (states[first] == State::New) wait(first);
    while (!waiting.empty()) {
      auto& [node, needs] = waiting.back();
      if (needs.empty()) {
        states[node] = State::Placed;
        ordered.push_back(nodes[node]);
        waiting.pop_back();
      } else if (const auto maker = makers.find(needs.pop_back_val()); maker != makers.end()) {
        if (states[maker->second] == State::Waiting)
          throw InputError(fmt::format("the value {} is computed from itself", maker->first.str()));
        if (states[maker->second] == State::New) wait(maker->second);
      }
    }
  }
  return ordered;
}

}  // namespace metatrace::onnx
