#pragma once

// What the operators on images share. A tensor is `[batch, channels, *spatial]`, and some operators let it lack the
// batch.

#include "metatrace/ops/op_call.h"

namespace metatrace::aten {

/// A list argument with one item for each of `count` spatial dimensions. A list of one item is repeated.
Dims perDimension(OpCall& op, ArgKey key, size_t count, std::string_view what);

/// A list argument that must have exactly `count` items.
Dims exactList(OpCall& op, ArgKey key, size_t count, std::string_view what);

/// Which results a backward operator's `output_mask` asks for.
InlineVector<bool, 4> outputMask(OpCall& op, size_t count);

/// Requires channels and `count` spatial dimensions, with or without a batch.
void requireImageRank(OpCall& op, const MetaTensor& self, size_t count);
/// As `requireImageRank`, and only the batch may be empty.
void requireImage(OpCall& op, const MetaTensor& self, size_t count);

/// Requires that the gradient of a result has that result's sizes and dtype.
void requireGradient(OpCall& op, const MetaTensor& gradient, const Dims& sizes, DType dtype);

Dims lastSizes(const Dims& sizes, size_t count);
Dims withLastSizes(Dims sizes, const Dims& last);

/// How far a dilated kernel reaches.
inline SymInt kernelSpan(SymInt kernel, SymInt dilation) { return dilation * (kernel - 1) + 1; }

/// How many whole windows of `span`, `stride` apart, fit in `size`. At most 0 if none does.
inline SymInt windowCount(SymInt size, SymInt span, SymInt stride) { return floorDiv(size - span + stride, stride); }

/// The layout of a new, dense result.
struct Format {
  MemoryFormat value = MemoryFormat::Contiguous;
  /// See TensorMeta::hasExactUnitStrides.
  SymBool hasExactUnitStrides = true;

  bool isChannelsLast() const { return value != MemoryFormat::Contiguous; }
  Strides strides(const Dims& sizes) const { return {denseStrides(sizes, value), hasExactUnitStrides}; }
};

/// Eager's guess at the format of `source`, for a result of `sizes`. Doubt about the strides of its size-1 dimensions
/// becomes a layout guard only if it could move an element of the result.
Format suggestedFormat(OpCall& op, const MetaTensor& source, const Dims& sizes);

/// The devices on which an operator keeps a channels-last input's format. Elsewhere its result is contiguous.
struct KeepsFormat {
  bool onCpu = false;
  bool onCuda = false;
  bool onMeta = false;
};
constexpr KeepsFormat kNowhere;
constexpr KeepsFormat kOnCpu{.onCpu = true};
constexpr KeepsFormat kEverywhere{.onCpu = true, .onCuda = true, .onMeta = true};

/// The format of an operator's result. Throws Unsupported for a channels-last input on any other device.
Format resultFormat(OpCall& op, const MetaTensor& source, const Dims& sizes, KeepsFormat keeps);

/// A new tensor with the dtype of `source`, in `resultFormat`.
MetaTensor newImage(OpCall& op, const MetaTensor& source, const Dims& sizes, KeepsFormat keeps);

}  // namespace metatrace::aten
