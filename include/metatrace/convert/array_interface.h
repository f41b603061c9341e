#pragma once

// Descriptions of arrays that are given as a pointer and byte strides, as in `__cuda_array_interface__` and NumPy.

#include "metatrace/convert/real_tensor.h"

namespace metatrace {

struct ArrayInterface {
  /// The element whose indices are all 0. It may be null if there is none.
  uintptr_t pointer = 0;
  DType dtype = DType::Float32;
  Ints sizes = {};
  /// Absent if the array is contiguous.
  std::optional<Ints> byteStrides = std::nullopt;
  bool isReadOnly = false;
};

/// The dtype of a type string such as `<f4`. Throws Unsupported if there is none, as for a foreign byte order.
DType parseTypeString(std::string_view text);

/// The result is anonymous and has no owner. Its storage is the range of bytes from its lowest element to its highest.
/// Throws Unsupported if a stride is no whole number of elements, and InputError if the array is malformed.
RealTensor describeArray(const ArrayInterface& array, Device device = {});

/// As `describeArray`, on the device that the CUDA driver names for the pointer. Pinned memory is on the CPU. Where the
/// array is empty, or the driver is missing or does not know the pointer, the device is `cuda` with no index.
RealTensor describeCudaArray(const ArrayInterface& array);

/// Widens the storage of such a description to a whole buffer that the producer vouches for, so that its disjoint
/// slices are linked too. Returns false, and changes nothing, unless the array lies in it at a whole number of
/// elements.
bool placeInBuffer(RealTensor& array, uintptr_t start, int64_t nbytes);

}  // namespace metatrace
