#pragma once

#include "metatrace/graph/graph.h"

namespace metatrace::analysis {

/// A graph without the checks that its frontend states, so that only its operators refuse sizes.
struct Unguarded {
  std::shared_ptr<const Graph> graph;
  /// For each of its calls, the one of the original graph.
  std::vector<NodeId> originals;
};

Unguarded withoutChecks(const Graph& graph);

}  // namespace metatrace::analysis
