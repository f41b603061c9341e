#include "diagnostics.h"

#include "metatrace/graph/node_info.h"
#include "metatrace/symbolic/substitution.h"
#include "metatrace/tensor/format.h"

#include <llvm/ADT/STLExtras.h>

namespace metatrace {
namespace {

constexpr size_t kMostNotes = 12;

std::string noteOn(const Symbol& symbol, const Range& range, std::string_view suffix = {}) {
  const std::string meaning = symbol.origin.reason.empty() ? "a size" : symbol.origin.reason;
  return fmt::format("\n  note: {} is {}, {}", symbol.name, meaning,
                     suffix.empty() ? toString(range, symbol.name) : suffix);
}

std::span<const SymInt> firstFew(std::span<const SymInt> symbols) {
  return symbols.first(std::min(symbols.size(), kMostNotes));
}

}  // namespace

std::string describeNode(const Node& node) {
  return node.name.empty() ? std::string(node.op) : fmt::format("{} (node {})", node.op, node.name);
}

Failure describeFailure(const Graph& graph, const Inference& inference, const Node& node, std::string_view reason) {
  std::string text = node.location.source.empty() ? "" : fmt::format("{}: ", node.location.source);
  text += fmt::format("error: {}: {}", describeNode(node), reason);

  std::vector<SymInt> symbols;
  std::vector<OperandInfo> operands;
  forEachShownOperand(node, [&](std::string_view parameter, ValueId id) {
    const Inferred& value = inference.values[id];
    const std::optional<SymScalar> scalar = value.scalar();
    if (!value.tensor() && !scalar) return;
    operands.push_back({std::string(parameter), std::string(graph.values[id].name),
                        scalar ? toString(*scalar) : toString(*value.tensor())});
    if (scalar) return addFreeSymbols(*scalar, symbols);
    for (const SymInt size : value.tensor()->sizes()) addFreeSymbols(size, symbols);
  });
  for (const OperandInfo& operand : operands)
    text += fmt::format("\n  {}: {}    from {}", operand.parameter, operand.type, operand.value);
  for (const SymInt symbol : firstFew(symbols))
    text += noteOn(*inference.env.asSymbol(symbol), inference.env.range(symbol));
  if (!node.location.module.empty()) text += fmt::format("\n  note: in the module {}", node.location.module);
  return {Failure::Kind::Shape, std::move(text), std::string(reason), infoOf(node), std::move(operands)};
}

Failure describeFailedCheck(const Graph& graph, const Inference& inference, const Node& check) {
  const std::string reason = fmt::format("the guard {} fails at these sizes", check.condition());
  std::string text = "error: " + reason;
  if (const std::string cause = check.origin().reason; !cause.empty()) text += "\n  from: " + cause;
  const std::vector<SymInt> symbols = freeSymbols(check.condition());
  for (const SymInt symbol : firstFew(symbols)) {
    const auto bound = llvm::find_if(inference.bindings, [&](const auto& pair) { return pair.first.isSameAs(symbol); });
    const Symbol& declared = *graph.env.asSymbol(symbol);
    text +=
        noteOn(declared, declared.range, bound == inference.bindings.end() ? "" : "here " + toString(bound->second));
  }
  return {Failure::Kind::Guard, std::move(text), reason, infoOf(graph, check.cause)};
}

NodeError refusedSizes(const std::string& reason) {
  return NodeError({Failure::Kind::Sizes, "error: " + reason, reason});
}

MalformedNode malformedNode(const Node& node, std::string_view reason) {
  return MalformedNode(
      {Failure::Kind::Input, fmt::format("{}: {}", describeNode(node), reason), std::string(reason), infoOf(node)});
}

}  // namespace metatrace
