#pragma once

// Descriptions of DLPack tensors. The structures are those of `dlpack.h`, which is needed only to make one.
//
// Both functions take ownership, as DLPack's consumers do: the deleter is called once, when the description, its copies
// and the converter have let go of `RealStorage::owner`, or before an exception leaves. They throw Unsupported for a
// version, rank, dtype or device that has no counterpart here, and InputError for a malformed structure.
//
// The result is anonymous, and its storage is the range of bytes from its lowest element to its highest. The
// device of CUDA's managed memory is found as `describeCudaArray` finds it.

#include "metatrace/convert/real_tensor.h"

struct DLManagedTensor;
struct DLManagedTensorVersioned;

namespace metatrace {

RealTensor describeDLPack(DLManagedTensorVersioned* tensor);
RealTensor describeDLPack(DLManagedTensor* tensor);

}  // namespace metatrace
