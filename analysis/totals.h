#pragma once

#include "metatrace/analysis/liveness.h"

#include <llvm/ADT/STLFunctionalExtras.h>

namespace metatrace::analysis {

/// Visits the total of the live buffers wherever it can be the largest: after one is made, and before the next is
/// freed. The step is the one that made the last of them. There is at least one visit.
void forEachCrest(const Liveness& liveness, llvm::function_ref<SymInt(const Buffer&)> bytesOf,
                  llvm::function_ref<void(uint32_t step, SymInt total)> visit);

}  // namespace metatrace::analysis
