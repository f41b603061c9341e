#include "diagnostics.h"

#include "metatrace/symbolic/substitution.h"
#include "metatrace/tensor/format.h"

#include <llvm/ADT/STLExtras.h>

namespace metatrace {
namespace {

/// Lines beyond this many operands or notes are left out.
constexpr size_t kMostLines = 12;

std::string noteOn(const Symbol& symbol, const Range& range, std::string_view suffix = {}) {
  const std::string meaning = symbol.origin.reason.empty() ? "a size" : symbol.origin.reason;
  return fmt::format("\n  note: {} is {}, {}", symbol.name, meaning,
                     suffix.empty() ? toString(range, symbol.name) : suffix);
}

void collectSymbols(const SymScalar& value, std::vector<SymInt>& symbols) {
  for (const SymInt symbol : freeSymbols(value))
    if (llvm::none_of(symbols, [&](SymInt seen) { return seen.isSameAs(symbol); }) && symbols.size() < kMostLines)
      symbols.push_back(symbol);
}

}  // namespace

std::string describeNode(const Node& node) {
  return node.name.empty() ? std::string(node.op) : fmt::format("{} (node {})", node.op, node.name);
}

std::string describeFailure(const Graph& graph, const Inference& inference, const Node& node, std::string_view reason) {
  std::string text = node.location.source.empty() ? "" : fmt::format("{}: ", node.location.source);
  text += fmt::format("error: {}: {}", describeNode(node), reason);

  std::vector<SymInt> symbols;
  size_t lines = 0;
  for (size_t position = 0; position < node.args.size(); ++position) {
    forEachValue(node.args.subspan(position, 1), [&](ValueId id) {
      const Inferred& value = inference.values[id];
      const std::optional<SymScalar> scalar = value.scalar();
      if ((!value.tensor() && !scalar) || ++lines > kMostLines) return;
      text += fmt::format("\n  {}: {}    from {}", node.argName(position),
                          scalar ? toString(*scalar) : toString(*value.tensor()), graph.values[id].name);
      if (scalar) return collectSymbols(*scalar, symbols);
      for (const SymInt size : value.tensor()->sizes()) collectSymbols(size, symbols);
    });
  }
  for (const SymInt symbol : symbols) text += noteOn(*inference.env.asSymbol(symbol), inference.env.range(symbol));
  if (!node.location.module.empty()) text += fmt::format("\n  note: in the module {}", node.location.module);
  return text;
}

std::string describeFailedCheck(const Graph& graph, const Inference& inference, const Node& check) {
  std::string text = fmt::format("error: the guard {} fails at these sizes", check.condition());
  if (const std::string reason = check.origin().reason; !reason.empty()) text += "\n  from: " + reason;
  std::vector<SymInt> symbols;
  collectSymbols(check.condition(), symbols);
  for (const SymInt symbol : symbols) {
    const auto bound = llvm::find_if(inference.bindings, [&](const auto& pair) { return pair.first.isSameAs(symbol); });
    const Symbol& declared = *graph.env.asSymbol(symbol);
    text +=
        noteOn(declared, declared.range, bound == inference.bindings.end() ? "" : "here " + toString(bound->second));
  }
  return text;
}

}  // namespace metatrace
