#pragma once

#include "metatrace/graph/propagate.h"

namespace metatrace::analysis {

/// Without those of its subgraphs. Throws Unsupported if it has some, and they cannot be known.
SymInt flopsOf(const Inference& inference, const Node& node);

}  // namespace metatrace::analysis
