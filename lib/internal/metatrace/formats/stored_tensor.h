#pragma once

#include "metatrace/formats/byte_source.h"
#include "metatrace/tensor/row_major.h"

namespace metatrace {

/// A strided tensor in a file. Whoever makes one has checked that it lies inside its storage.
struct StoredTensor {
  /// Tensors that share a storage have the same pointer.
  std::shared_ptr<CheckedBytes> storage = nullptr;
  DType dtype = DType::Float32;
  Ints sizes = {};
  /// In elements.
  Ints strides = {};
  int64_t offset = 0;
  bool isConj = false;
  bool isNeg = false;
  bool isBigEndian = false;
};

/// The size of a contiguous tensor. Throws InputError if a size is negative, the rank is above 64, or a stride or the
/// result would overflow.
int64_t contiguousBytes(const Ints& sizes, DType dtype);
/// The elements from the first of a tensor to its last, or 0 if it has none. Throws InputError if the strides do not
/// match the sizes, one is negative, or the result would overflow.
int64_t elementsSpanned(const Ints& sizes, const Ints& strides);
/// Throws InputError unless such a tensor is well formed, and lies inside a storage of that many bytes.
void checkFitsStorage(DType dtype, const Ints& sizes, const Ints& strides, int64_t offset, uint64_t storageBytes);

}  // namespace metatrace
