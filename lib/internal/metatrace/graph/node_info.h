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

}  // namespace metatrace
