#include "metatrace/formats/stored_tensor.h"

#include "metatrace/tensor/format.h"

#include <llvm/ADT/STLExtras.h>
#include <llvm/Support/MathExtras.h>

#include <algorithm>

namespace metatrace {

int64_t contiguousBytes(const Ints& sizes, DType dtype) {
  if (sizes.size() > kHighestRank) throw InputError(fmt::format("it has more than {} dimensions", kHighestRank));
  int64_t bytes = itemSize(dtype);
  for (const int64_t size : sizes) {
    if (size < 0) throw InputError(fmt::format("one of the sizes {} is negative", sizes));
    if (llvm::MulOverflow(bytes, std::max<int64_t>(size, 1), bytes))
      throw InputError(fmt::format("the sizes {} overflow 64 bits", sizes));
  }
  return llvm::is_contained(sizes, 0) ? 0 : bytes;
}

int64_t elementsSpanned(const Ints& sizes, const Ints& strides) {
  if (sizes.size() != strides.size() || llvm::any_of(strides, [](int64_t stride) { return stride < 0; }))
    throw InputError(fmt::format("the sizes {} cannot have the strides {}", sizes, strides));
  if (llvm::is_contained(sizes, 0)) return 0;
  int64_t span = 1;
  for (size_t dim = 0; dim < sizes.size(); ++dim)
    if (int64_t step = 0; llvm::MulOverflow(sizes[dim] - 1, strides[dim], step) || llvm::AddOverflow(span, step, span))
      throw InputError(fmt::format("the strides {} overflow 64 bits", strides));
  return span;
}

void checkFitsStorage(DType dtype, const Ints& sizes, const Ints& strides, int64_t offset, uint64_t storageBytes) {
  contiguousBytes(sizes, dtype);
  const int64_t span = elementsSpanned(sizes, strides);
  const auto room = static_cast<int64_t>(std::min<uint64_t>(storageBytes, INT64_MAX)) / itemSize(dtype);
  if (offset < 0 || (span > 0 && offset > room - span))
    throw InputError(fmt::format("sizes {} with strides {} at offset {} do not fit a storage of {} elements", sizes,
                                 strides, offset, room));
}

void checkExpansion(const StoredTensor& stored) {
  constexpr int64_t kMostExpansion = int64_t{1} << 32;
  if (contiguousBytes(stored.sizes, stored.dtype) - kMostExpansion > static_cast<int64_t>(stored.storage->size()))
    throw InputError("it is expanded to more than 4 GiB beyond its storage");
}

}  // namespace metatrace
