#pragma once

// The text of shape errors.

#include "metatrace/graph/propagate.h"

namespace metatrace {

/// The operator, and the node's name if it has one.
std::string describeNode(const Node& node);

/// Where, which operator and why, then the operands, and what their symbols are.
std::string describeFailure(const Graph& graph, const Inference& inference, const Node& node, std::string_view reason);

/// For a check that the input sizes break.
std::string describeFailedCheck(const Graph& graph, const Inference& inference, const Node& check);

}  // namespace metatrace
