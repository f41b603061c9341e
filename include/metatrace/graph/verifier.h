#pragma once

#include "metatrace/graph/graph.h"

namespace metatrace {

/// Throws InputError, with one sentence, unless the graph has the structure that propagation and the passes rely on:
///
/// - The blocks form a tree. A block that no node takes is allowed, since a call that failed in a trace leaves one.
/// - Each value is defined once, before it is used, in the block that uses it, and its name is unique there.
/// - Only the top block has drops and checks, and no value is used after its drop.
/// - Every id is in range, and every formula belongs to the graph's environment.
///
/// It infers nothing, so a graph that passes may still fail at any sizes.
void verifyGraph(const Graph& graph);

}  // namespace metatrace
