#pragma once

// Finding the numbers and conditions that a graph holds, with their repeats, and rebuilding them.

#include "metatrace/graph/graph.h"
#include "metatrace/symbolic/substitution.h"

namespace metatrace {

void addFormulas(std::span<const Arg> args, std::vector<SymScalar>& formulas);
void addFormulas(const Record& record, std::vector<SymScalar>& formulas);

/// Those of `records`, and of the graph's arguments, checks and layout choices.
std::vector<SymScalar> formulasOf(const Graph& graph, std::span<const Record* const> records);
/// With all the graph's records.
std::vector<SymScalar> formulasOf(const Graph& graph);

TensorMeta substituted(TensorMeta meta, Substitution& substitution);

}  // namespace metatrace
