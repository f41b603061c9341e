#pragma once

#include "metatrace/analysis/memory.h"

namespace metatrace::analysis {

/// A lower bound of the peak that holds whatever the data is, and whatever the nodes that could not be inferred do. It
/// counts only the storages whose sizes are exact, rest on no record, and are made outside subgraphs.
SymInt certainPeak(const Inference& inference, const Memory& memory);

}  // namespace metatrace::analysis
