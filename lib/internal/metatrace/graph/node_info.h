#pragma once

// How errors and reports name a node.

#include "metatrace/graph/failure.h"
#include "metatrace/graph/graph.h"

namespace metatrace {

/// A node without results may have no name, and then goes by its operator's.
inline std::string_view labelOf(const Node& node) { return node.name.empty() ? node.op : node.name; }

inline NodeInfo infoOf(const Node& node) {
  return {std::string(labelOf(node)), std::string(node.op), std::string(node.location.module),
          std::string(node.location.source)};
}

/// Empty for kNoId.
inline std::optional<NodeInfo> infoOf(const Graph& graph, NodeId id) {
  return id == kNoId ? std::nullopt : std::optional(infoOf(graph.nodes[id]));
}

/// Visits the first few values that a node takes, each with its parameter's name.
template <class Visit>
void forEachShownOperand(const Node& node, const Visit& visit) {
  constexpr size_t kMostOperands = 12;
  size_t count = 0;
  for (size_t position = 0; position < node.args.size(); ++position)
    forEachValue(node.args.subspan(position, 1), [&](ValueId value) {
      if (++count <= kMostOperands) visit(node.argName(position), value);
    });
}

}  // namespace metatrace
