#pragma once

// The views and copies that composite rules are written with. Each does what the ATen operator of its name does, with
// its checks, and takes dimension numbers that may be negative.

#include "metatrace/ops/op_call.h"

namespace metatrace::aten {

/// Replaces a -1 so that the sizes hold `numel` elements, and requires that they do.
Dims inferSizes(OpCall& op, Dims sizes, SymInt numel);

/// The dimensions as a bit set. Requires that none is named twice.
uint64_t distinctDims(OpCall& op, const Ints& dims, int64_t rank);

/// Whether a stride of 0 makes several elements share one location.
SymBool isExpanded(const MetaTensor& self);

MetaTensor alias(const MetaTensor& self);
MetaTensor view(OpCall& op, const MetaTensor& self, const Dims& sizes);
/// A view where the strides allow one, else a contiguous copy.
MetaTensor reshape(OpCall& op, const MetaTensor& self, const Dims& sizes);
MetaTensor flatten(OpCall& op, const MetaTensor& self, int64_t first = 0, int64_t last = -1);

MetaTensor permute(OpCall& op, const MetaTensor& self, const Ints& dims);
MetaTensor transpose(OpCall& op, const MetaTensor& self, int64_t a, int64_t b);
MetaTensor unsqueeze(OpCall& op, const MetaTensor& self, int64_t dim);
/// Drops the dimension if its size is 1, which is a decision.
MetaTensor squeeze(OpCall& op, const MetaTensor& self, int64_t dim);
MetaTensor expand(OpCall& op, const MetaTensor& self, const Dims& sizes);

/// `self[..., start:end:step]`. Bounds are clamped with exact formulas, and no guard.
MetaTensor slice(OpCall& op, const MetaTensor& self, int64_t dim, std::optional<SymInt> start,
                 std::optional<SymInt> end, SymInt step = 1);
MetaTensor narrow(OpCall& op, const MetaTensor& self, int64_t dim, SymInt start, SymInt length);
/// `aten.select`.
MetaTensor selectIndex(OpCall& op, const MetaTensor& self, int64_t dim, SymInt index);
MetaTensor diagonal(OpCall& op, const MetaTensor& self, SymInt offset, int64_t dim1, int64_t dim2);

MetaTensor clone(OpCall& op, const MetaTensor& self, MemoryFormat format = MemoryFormat::Preserve);
/// A copy of the whole storage, seen through the same strides and offset. An expanded tensor is cloned as usual.
MetaTensor cloneWithStrides(OpCall& op, const MetaTensor& self);
/// `self` if it already is contiguous in that format.
MetaTensor contiguous(OpCall& op, const MetaTensor& self, MemoryFormat format = MemoryFormat::Contiguous);
/// `self`, or a copy if it is a conjugated or negated view. Most operators that are not views start with this.
MetaTensor resolved(OpCall& op, const MetaTensor& self);
/// `self.to(dtype)`, which is `self` if it already has that dtype.
MetaTensor toDType(OpCall& op, const MetaTensor& self, DType dtype);

/// Gives a new tensor the elements of `source` in row-major order, if they are known.
MetaTensor withElementsOf(MetaTensor copy, const MetaTensor& source);
/// For a result that was picked by a layout guard, and has `sizes` only where that holds: sizes hang on no such guard.
MetaTensor withSizes(const MetaTensor& self, const Dims& sizes);
/// The same elements as a tensor that is no view, for a result whose base the caller never sees.
MetaTensor withoutBase(const MetaTensor& self);

}  // namespace metatrace::aten
