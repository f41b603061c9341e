#pragma once

#include "metatrace/formats/byte_source.h"
#include "metatrace/tensor/row_major.h"

#include <map>

namespace metatrace {

/// Stands in for a dtype that this release does not know. Not even the size of such an element is known.
constexpr DType kStandInDType = DType::Bits8;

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
  /// The file's name for a dtype that is not known. There is then no storage, and `dtype` is the stand-in.
  std::string unknownDType = {};
};

/// Text that describes a file as a whole, as safetensors' `__metadata__` does.
using Notes = std::map<std::string, std::string>;

/// The size of a contiguous tensor. Throws InputError if a size is negative, the rank is above 64, or a stride or the
/// result would overflow.
int64_t contiguousBytes(const Ints& sizes, DType dtype);
/// The elements from the first of a tensor to its last, or 0 if it has none. Throws InputError if the strides do not
/// match the sizes, one is negative, or the result would overflow.
int64_t elementsSpanned(const Ints& sizes, const Ints& strides);
/// Throws InputError unless such a tensor is well formed, and lies inside a storage of that many bytes.
void checkFitsStorage(DType dtype, const Ints& sizes, const Ints& strides, int64_t offset, uint64_t storageBytes);
/// Throws InputError if reading every element would give far more bytes than the storage has.
void checkExpansion(const StoredTensor& stored);

}  // namespace metatrace
