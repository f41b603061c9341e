#include "unguarded.h"

namespace metatrace::analysis {

std::shared_ptr<const Graph> withoutPreconditions(const std::shared_ptr<const Graph>& graph) {
  // The copy's names and arguments point into the original, which its deleter keeps.
  const std::shared_ptr<Graph> copy(new Graph, [graph](const Graph* made) { delete made; });
  copy->env = graph->env;
  copy->values = graph->values;
  copy->nodes = graph->nodes;
  copy->blocks = graph->blocks;
  copy->inputs = graph->inputs;
  copy->records = graph->records;
  copy->dataBindings = graph->dataBindings;
  return copy;
}

}  // namespace metatrace::analysis
