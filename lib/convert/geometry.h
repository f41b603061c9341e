#pragma once

#include "metatrace/convert/real_tensor.h"

namespace metatrace {

/// Makes the formulas of one real tensor. At the example values of their symbols they give its numbers exactly.
class Geometry {
public:
  /// Which numbers get symbols, and what their origins start with.
  struct Symbols {
    std::string name = {};
    /// A bit for each dimension. If none is set, strides, the offset and the storage's size are constants too.
    uint64_t dynamicDims = 0;
  };

  Geometry(ShapeEnv& env, const RealTensor& real, const Symbols& symbols) : env_(env), real_(real), symbols_(symbols) {}

  /// Declares the symbols, so call it once.
  TensorMeta meta();

  /// The byte size of the storage under this tensor, given the tensor's fake: the product of its sizes if it fills the
  /// storage, else `bytes`.
  SymInt storageBytes(const TensorMeta& meta);
  /// A storage's byte size that no size explains.
  SymInt bytes(int64_t example);

private:
  SymInt size(size_t dim);
  SymInt raggedSize();
  Dims strides(const Dims& sizes);
  SymInt freeValue(int64_t example, std::string_view field);
  SymInt newSymbol(int64_t example, std::string origin);

  ShapeEnv& env_;
  const RealTensor& real_;
  const Symbols& symbols_;
};

}  // namespace metatrace
