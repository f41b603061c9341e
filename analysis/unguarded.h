#pragma once

#include "metatrace/graph/graph.h"

namespace metatrace::analysis {

/// The graph without the conditions that its frontend states, so that only its operators refuse sizes.
std::shared_ptr<const Graph> withoutPreconditions(const std::shared_ptr<const Graph>& graph);

}  // namespace metatrace::analysis
