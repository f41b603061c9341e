#include "selection.h"

#include "metatrace/graph/source_paths.h"
#include "metatrace/graph/subgraphs.h"
#include "phrases.h"

#include <fmt/core.h>
#include <llvm/ADT/STLExtras.h>

#include <algorithm>

namespace metatrace {

/// A region, such as a frozen encoder under `no_grad`, belongs to every module that has a node inside it.
static bool touchesModule(const Graph& graph, NodeId id, std::string_view module) {
  const Node& node = graph.nodes[id];
  bool touches = isInModule(node.location.module, module);
  forEachSubgraph(node.args, [&](BlockId block) {
    touches = touches ||
              llvm::any_of(graph.blocks[block].nodes, [&](NodeId next) { return touchesModule(graph, next, module); });
  });
  return touches;
}

std::vector<NodeId> selectNodes(const Graph& graph, const DumpOptions& options) {
  std::vector<NodeId> nodes = graph.top().calls;
  if (options.module.empty()) return nodes;
  llvm::erase_if(nodes, [&](NodeId id) { return !touchesModule(graph, id, options.module); });
  if (!nodes.empty()) return nodes;

  std::string_view example;
  for (const Node& node : graph.nodes)
    if (node.location.module.size() > example.size()) example = node.location.module;
  throw InputError(fmt::format("no node is in a module named '{}'; {}{}", options.module,
                               example.empty() ? "this graph has no module paths" : "paths here look like ", example));
}

std::vector<ValueId> valuesOf(const Graph& graph, const Block& block, std::span<const NodeId> nodes) {
  const bool isWhole = nodes.size() == block.calls.size();
  std::vector<ValueId> values = isWhole ? block.inputs : std::vector<ValueId>();
  auto add = [&](ValueId value) { values.push_back(value); };
  for (const NodeId id : nodes) {
    if (!isWhole) forEachValue(graph.nodes[id].args, add);
    forEachValue(graph.nodes[id].outputs, add);
  }
  if (isWhole) return values;
  llvm::sort(values);
  values.erase(std::unique(values.begin(), values.end()), values.end());
  return values;
}

std::string literalText(const Arg& arg, LiteralFormulas& literals, Printer& printer) {
  switch (arg.kind()) {
  case Arg::Kind::None: return "None";
  case Arg::Kind::String: return "'" + printable(arg.string()) + "'";
  case Arg::Kind::Complex: return fmt::format("complex({}, {})", arg.complex().real, arg.complex().imag);
  case Arg::Kind::DType: return toString(arg.dtype());
  case Arg::Kind::Device: return toString(arg.device());
  case Arg::Kind::Layout: return std::string(name(arg.layout()));
  case Arg::Kind::MemoryFormat: return std::string(name(arg.memoryFormat()));
  case Arg::Kind::Tensor: return toString(arg.tensor());
  case Arg::Kind::Container: return toString(arg.container());
  default: return std::string(printer.print(literals(arg.scalar())));
  }
}

std::vector<std::string> caveats(const Inference& inference) {
  std::vector<std::string> sentences;
  for (const std::string& warning : inference.warnings) sentences.push_back(withoutLocalFolders(warning));
  std::string operators;
  for (const auto& [op, count] : inference.missingOperators())
    operators += fmt::format("{}{} ({})", operators.empty() ? "" : ", ", op, counted(count, "node"));
  if (!operators.empty())
    sentences.push_back("these operators could not be inferred, so their results, and whatever follows from those, "
                        "rest on the file's record or are unknown: " +
                        operators);
  return sentences;
}

}  // namespace metatrace
