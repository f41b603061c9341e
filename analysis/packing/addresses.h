#pragma once

#include "metatrace/support/errors.h"

#include <llvm/Support/MathExtras.h>

namespace metatrace::analysis {

inline int64_t addBytes(int64_t a, int64_t b) {
  int64_t sum = 0;
  if (llvm::AddOverflow(a, b, sum)) throw ShapeError("the size of the arena overflows 64 bits");
  return sum;
}

inline int64_t paddedBytes(int64_t bytes, int64_t alignment) {
  return addBytes(bytes, (alignment - bytes % alignment) % alignment);
}

}  // namespace metatrace::analysis
