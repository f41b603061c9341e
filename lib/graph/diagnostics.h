#pragma once

// The text and the fields of the errors that propagation throws.

#include "metatrace/graph/failure.h"
#include "metatrace/graph/propagate.h"

namespace metatrace {

/// The operator, and the node's name if it has one.
std::string describeNode(const Node& node);

/// Where, which operator and why, then the operands, and what their symbols are.
Failure describeFailure(const Graph& graph, const Inference& inference, const Node& node, std::string_view reason);

/// For a check that the input sizes break.
Failure describeFailedCheck(const Graph& graph, const Inference& inference, const Node& check);

/// For sizes that an input cannot have.
NodeError refusedSizes(const std::string& reason);

MalformedNode malformedNode(const Node& node, std::string_view reason);

}  // namespace metatrace
