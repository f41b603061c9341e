#pragma once

// The smallest runtime that can feed a converter: tensors and buffers are shared objects.

#include "metatrace/convert/meta_converter.h"

#include <doctest/doctest.h>

namespace metatrace::test {

using Fake = std::shared_ptr<const FakeTensor>;

struct Buffer {
  int64_t nbytes;
};

struct ToyTensor;
using Toy = std::shared_ptr<ToyTensor>;

struct ToyTensor {
  std::shared_ptr<Buffer> buffer;
  /// Without identities and links, which `describe` adds.
  RealTensor fields;
  Toy base = nullptr, grad = nullptr;
};

/// A contiguous float32 tensor on a buffer of its own.
Toy dense(const Ints& sizes);
/// Another tensor on the buffer of `source` that is no view of it.
Toy alias(const Toy& source, const Ints& sizes, const Ints& strides, int64_t offset = 0);
Toy view(const Toy& source, const Ints& sizes, const Ints& strides, int64_t offset = 0);

RealTensor describe(const Toy& toy);

/// Converts what must convert, and checks C4's promise that the result passes the comparison.
Fake convert(MetaConverter& converter, const RealTensor& real, const ConvertOptions& options = {});
Fake convert(MetaConverter& converter, const Toy& toy, const ConvertOptions& options = {});

/// `[2, 3] [3, 1] 0`.
std::string geometryOf(const Fake& fake);

}  // namespace metatrace::test
