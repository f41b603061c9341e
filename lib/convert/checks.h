#pragma once

// What a description must satisfy before anything is built from it.

#include "metatrace/convert/meta_converter.h"

namespace metatrace {

/// Whether the description's storage, strides and offset mean anything.
inline bool hasStorage(const RealTensor& real) {
  return real.traits.layout == Layout::Strided || real.traits.layout == Layout::Jagged;
}

/// Throws Unsupported if it is too high.
void checkRank(size_t rank);
/// The same, and throws InputError if a size is negative.
void checkSizes(const Ints& sizes);

/// Throws Unsupported if the tensor or one that it links to must be refused, and InputError for what is malformed.
void checkConvertible(const RealTensor& real, const ConvertOptions& options);

}  // namespace metatrace
