#pragma once

// Opening a composite operator.

#include "metatrace/graph/propagate.h"

namespace metatrace {

struct InnerCall {
  std::string_view op;
  /// 0 for a step of the node, 1 for a step of such a step, and so on.
  uint32_t depth;
  std::vector<MetaTensor> tensors;
};

/// The calls that eager makes for a node, at the example's sizes and wherever else `condition` holds.
struct OpenedNode {
  NodeId node;
  SymBool condition = true;
  /// Empty for one kernel, and for a node that was not inferred.
  std::vector<InnerCall> calls = {};
};

OpenedNode openNode(const Inference& inference, NodeId node);
/// Those of the nodes, and of the nodes in their subgraphs, that have steps.
std::vector<OpenedNode> openNodes(const Inference& inference, std::span<const NodeId> nodes);

}  // namespace metatrace
