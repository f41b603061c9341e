#pragma once

#include "metatrace/convert/real_tensor.h"

namespace metatrace {

/// Describes memory that is known only by the address of its first element. Absent strides mean contiguous ones.
/// The storage runs from the lowest element to the highest. Throws InputError if that is no range of addresses.
RealTensor describeMemory(uintptr_t first, DType dtype, Device device, Ints sizes, std::optional<Ints> strides);

/// Where the driver says that such memory is: the CPU if it is pinned, and `cuda` with no index if it is empty or the
/// driver cannot say. An allocation proves no sharing, since a caching allocator splits it among storages.
Device askCudaForDevice(const RealTensor& real);

}  // namespace metatrace
