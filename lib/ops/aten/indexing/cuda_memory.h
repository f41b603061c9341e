#pragma once

// What indexing allocates on CUDA.

#include "aten/cuda/kernel_memory.h"

namespace metatrace::aten::cuda {

void embeddingBackwardMemory(OpCall& op, Memory memory);
void bagMemory(OpCall& op, Memory memory);
void bagBackwardMemory(OpCall& op, Memory memory);

/// Finds and holds those of the `count` elements that a mask selects.
void holdCoordinates(Memory memory, const MetaTensor& mask, SymInt count);
void nonzeroMemory(OpCall& op, Memory memory);
void staticNonzeroMemory(OpCall& op, Memory memory);
void maskedSelectMemory(OpCall& op, Memory memory);
void maskedScatterMemory(OpCall& op, Memory memory);
void maskedScatterBackwardMemory(OpCall& op, Memory memory);

void indexMemory(OpCall& op, Memory memory);
/// For a call that is no `masked_fill`.
void indexPutMemory(OpCall& op, Memory memory);

/// A mean counts with ones, and masks the places that have none.
void scatterMemory(OpCall& op, Memory memory);
void indexReduceMemory(OpCall& op, Memory memory);
void rollMemory(OpCall& op, Memory memory);
void bincountMemory(OpCall& op, Memory memory);
void isinMemory(OpCall& op, Memory memory);
void uniqueMemory(OpCall& op, Memory memory);
void repeatByCountsMemory(OpCall& op, Memory memory);
/// `searchsorted` and `bucketize`.
AllocationFunction searchMemory(ArgKey boundaries);

void renormMemory(OpCall& op, Memory memory);
void windowsBackwardMemory(OpCall& op, Memory memory);
void chunkCatMemory(OpCall& op, Memory memory);
/// `flatten_dense_tensors`.
void flattenedMemory(OpCall& op, Memory memory);
void cartesianMemory(OpCall& op, Memory memory);

}  // namespace metatrace::aten::cuda
