#pragma once

// A pass is a function from a graph to a graph. The values that it keeps have the same names, sizes, layouts and source
// lines, and the guards are the same. A pass may propagate the graph with no size fixed, whatever its `defaultSizes`,
// and then throws as `propagate` does.

#include "metatrace/graph/graph.h"

namespace metatrace {

/// Puts the body of each region that runs once in place of its call: grad mode, autocast, `invoke_subgraph` and
/// `hints_wrapper`. Each inlined call has the modes that it ran under.
///
/// A result keeps the name that it had outside the region, unless it is an operand or repeats another. Other values of
/// the body get a suffix if their name is taken, and die at their last use. A region stays if its modes are not known,
/// if it sets modes inside a branch or a loop, or if it returns a value whose metadata has since changed in place.
std::shared_ptr<const Graph> inlineRegions(const Graph& graph);

/// Removes the calls whose results nothing needs, also inside branches and regions. Inputs and checks stay, and so does
/// a call that
///
/// - writes to an operand or changes its metadata, draws random numbers, or has side effects;
/// - cannot be inferred, since it may do any of those;
/// - records a guard or a layout guard, or is the origin of a check;
/// - makes a data-dependent size that something else mentions.
std::shared_ptr<const Graph> removeDeadNodes(const Graph& graph);

}  // namespace metatrace
