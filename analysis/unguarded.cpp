#include "unguarded.h"

#include "metatrace/graph/rewriter.h"

namespace metatrace::analysis {

Unguarded withoutChecks(const Graph& graph) {
  Unguarded result;
  Rewriter rewriter(graph);
  result.graph = rewriter.run([&](NodeId id) {
    if (!graph.nodes[id].isCall()) return;
    rewriter.copy(id);
    result.originals.push_back(id);
  });
  return result;
}

}  // namespace metatrace::analysis
