#pragma once

#include "metatrace/graph/graph.h"

namespace metatrace {

/// Visits the subgraphs among the arguments.
template <class Visit>
void forEachSubgraph(std::span<const Arg> args, const Visit& visit) {
  for (const Arg& arg : args) {
    if (arg.kind() == Arg::Kind::Graph) visit(arg.graph());
    if (arg.isList()) forEachSubgraph(arg.list(), visit);
  }
}

}  // namespace metatrace
