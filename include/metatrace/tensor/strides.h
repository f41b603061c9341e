#pragma once

// Stride algebra, as eager PyTorch does it. Functions that take an environment may record layout guards.
//
// The strides of an empty tensor mean nothing, so a symbolic size that may be 0 is multiplied in as it is.

#include "metatrace/tensor/meta_tensor.h"

namespace metatrace {

struct Strides {
  Dims values;
  /// See TensorMeta::hasExactUnitStrides.
  SymBool hasExactUnitStrides = true;
  /// See Storage::mayHideZeroStride.
  bool mayHideZeroStride = false;
};

Dims contiguousStrides(const Dims& sizes);
/// Throws ShapeError if the rank does not suit the format, or the format is Preserve.
Dims denseStrides(const Dims& sizes, MemoryFormat format);
/// `innermostFirst` is a permutation of the dimensions.
Dims denseStrides(const Dims& sizes, const Ints& innermostFirst);

/// A tensor on a new storage, which its strides fill with no gap and no overlap.
MetaTensor denseTensor(const ShapeEnv& env, const Dims& sizes, Strides strides, DType dtype, Device device = {},
                       bool requiresGrad = false);

/// Whether two lists are equal in length and in every element.
SymBool areEqual(const Dims& a, const Dims& b);

/// `Tensor.is_contiguous(memory_format=format)`.
SymBool isContiguous(const MetaTensor& tensor, MemoryFormat format = MemoryFormat::Contiguous);

/// The dimensions from the smallest stride to the largest, at the example sizes. Of two equal, the later goes first.
Ints strideOrder(const ShapeEnv& env, const TensorMeta& meta);

/// Implies that the elements fill their memory once each, and is equivalent to that at the example sizes.
SymBool isNonOverlappingAndDense(const ShapeEnv& env, const MetaTensor& tensor);

/// Eager's guess at whether a tensor is channels-last, which looks at the order of strides alone.
MemoryFormat suggestMemoryFormat(ShapeEnv& env, const MetaTensor& tensor);

/// The strides of `empty_like(tensor)`: its own if it is dense, else dense ones in the same order.
Strides preservedStrides(ShapeEnv& env, const MetaTensor& tensor);

/// The strides that TensorIterator gives a new result of `sizes`, to which the operands broadcast.
Strides elementwiseStrides(ShapeEnv& env, const Dims& sizes, std::span<const MetaTensor* const> operands);

/// Whether a tensor can be viewed at other sizes with as many elements.
struct Viewability {
  /// Empty if, at the example sizes, it cannot.
  std::optional<Strides> strides;
  /// Where that answer holds. Nothing has been recorded: the caller makes it a guard or a layout guard.
  SymBool condition;
};
Viewability viewStrides(const ShapeEnv& env, const MetaTensor& tensor, const Dims& sizes);

}  // namespace metatrace
