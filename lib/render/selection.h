#pragma once

// What the dumps have in common.

#include "metatrace/render/dump.h"
#include "metatrace/symbolic/printer.h"
#include "metatrace/symbolic/substitution.h"

namespace metatrace {

/// The top-level nodes that the options ask for.
std::vector<NodeId> selectNodes(const Graph& graph, const DumpOptions& options);

/// The inputs of a block and the outputs of the given nodes of it. For part of a block, also what those nodes use,
/// and no input that they do not.
std::vector<ValueId> valuesOf(const Graph& graph, const Block& block, std::span<const NodeId> nodes);

/// Puts a formula that is a literal argument of the graph in the inference's symbols.
class LiteralFormulas {
public:
  explicit LiteralFormulas(const Inference& inference) : substitution_(inference.env, inference.bindings) {}

  SymScalar operator()(const SymScalar& formula) {
    try {
      return substitution_(formula);
    } catch (const ShapeError&) {
      return formula;  // It divides by zero at these sizes, in a branch that they do not take.
    }
  }

private:
  Substitution substitution_;
};

/// As Python would spell it. Not for a list, or a reference to a value or a subgraph.
std::string literalText(const Arg& arg, LiteralFormulas& literals, Printer& printer);

}  // namespace metatrace
