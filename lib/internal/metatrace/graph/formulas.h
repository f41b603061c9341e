#pragma once

// Finding the numbers and conditions that a graph holds. Each function keeps repeats.

#include "metatrace/graph/graph.h"

namespace metatrace {

void addFormulas(std::span<const Arg> args, std::vector<SymScalar>& formulas);
void addFormulas(const Record& record, std::vector<SymScalar>& formulas);

/// Those of `records`, and of the graph's arguments, checks and layout choices.
std::vector<SymScalar> formulasOf(const Graph& graph, std::span<const Record* const> records);
/// With all the graph's records.
std::vector<SymScalar> formulasOf(const Graph& graph);

}  // namespace metatrace
