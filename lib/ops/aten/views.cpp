#include "aten/views.h"

#include "metatrace/tensor/contents.h"

namespace metatrace::aten {
namespace {

MetaTensor viewWith(const MetaTensor& self, const Dims& sizes, Strides strides) {
  const TensorMeta& meta = self.meta();
  return self.view({meta.dtype, sizes, std::move(strides.values), meta.offset, strides.hasExactUnitStrides, meta.isConj,
                    meta.isNeg, meta.requiresGrad});
}

/// A position that counts from the end if it is negative.
SymInt fromEnd(SymInt index, SymInt size) {
  const SymBool isNegative = index < 0;
  return isNegative.isFalse() ? index : select(isNegative, index + size, index);
}

/// Whether a requested size is the -1 that stands for an inferred or unchanged one. A size that depends on data is
/// taken to be a size, since -1 is only ever written as a literal there.
bool isPlaceholder(OpCall& op, SymInt size) {
  const SymBool isMinusOne = size == -1;
  if (isMinusOne.isConstant()) return isMinusOne.isTrue();
  return !op.env().dependsOnData(size) && op.decide(isMinusOne, "whether a size is -1");
}

/// Whether `sizes` only regroup dimensions that are proved to be contiguous, so that a view exists at any size.
bool isAlwaysViewable(OpCall& op, const MetaTensor& self, const Dims& sizes) {
  size_t unplaced = sizes.size();
  SymInt placed = 1;
  SymInt inner = 1;
  std::optional<SymInt> innerExtent;
  for (int64_t dim = self.rank(); dim-- > 0; inner *= self.size(dim)) {
    if (op.proves(self.size(dim) == 1)) continue;
    const bool isGap = innerExtent && !op.proves(self.stride(dim) == *innerExtent);
    while (isGap && !op.proves(placed == inner)) {
      if (unplaced == 0) return false;
      placed *= sizes[--unplaced];
    }
    innerExtent = self.stride(dim) * self.size(dim);
  }
  return true;
}

}  // namespace

Dims inferSizes(OpCall& op, Dims sizes, SymInt numel) {
  std::optional<size_t> open;
  SymInt known = 1;
  for (size_t dim = sizes.size(); dim-- > 0;) {
    if (!isPlaceholder(op, sizes[dim])) {
      op.require(sizes[dim] >= 0, "the shape {} has a negative size", sizes);
      known *= sizes[dim];
    } else {
      op.require(!open, "the shape {} has more than one -1", sizes);
      open = dim;
    }
  }
  if (!open) {
    op.require(known == numel, "the shape {} does not hold {} elements", sizes, numel);
    return sizes;
  }
  op.require(known != 0, "the -1 in the shape {} could be any size", sizes);
  op.require(mod(numel, known) == 0, "the shape {} does not hold {} elements", sizes, numel);
  sizes[*open] = floorDiv(numel, known);
  return sizes;
}

uint64_t distinctDims(OpCall& op, const Ints& dims, int64_t rank) {
  uint64_t seen = 0;
  for (const int64_t given : dims) {
    const int64_t dim = op.wrapDim(given, rank);
    op.require((seen >> dim & 1) == 0, "dimension {} is repeated in {}", dim, dims);
    seen |= uint64_t{1} << dim;
  }
  return seen;
}

SymBool isExpanded(const MetaTensor& self) {
  if (self.hasCanonicalStrides()) return false;
  SymBool repeats = false;
  for (int64_t dim = 0; dim < self.rank(); ++dim) repeats |= (self.stride(dim) == 0) & (self.size(dim) > 1);
  return repeats.isFalse() ? repeats : repeats & (self.numel() != 0);
}

MetaTensor alias(const MetaTensor& self) { return self.view(self.sizes(), self.strides(), self.offset()); }

MetaTensor view(OpCall& op, const MetaTensor& self, const Dims& sizes) {
  const Dims inferred = inferSizes(op, sizes, self.numel());
  auto [strides, condition] = viewStrides(op.env(), self, inferred);
  if (!strides && !op.proves(condition)) op.unsupported(fmt::format("it is not a view where {}", condition));
  op.require(strides.has_value(), "the strides {} allow no view of shape {}; reshape would copy", self.strides(),
             inferred);
  // A size of 1 in the example joins runs that are apart in general. Then only these strides hang on the condition.
  if (!condition.isTrue() && isAlwaysViewable(op, self, inferred))
    op.decideLayout(condition, "the strides of the view");
  else
    op.require(condition, "the strides {} allow no view of shape {}", self.strides(), inferred);
  return viewWith(self, inferred, std::move(*strides));
}

MetaTensor reshape(OpCall& op, const MetaTensor& self, const Dims& sizes) {
  const Dims inferred = inferSizes(op, sizes, self.numel());
  auto [strides, condition] = viewStrides(op.env(), self, inferred);
  // The answer was found at the example, so it does not serve an analysis that follows the other side of this decision.
  if (!op.decideLayout(condition, "whether reshape copies") && op.env().likely(condition))
    op.unsupported("whether reshape copies is known only for sizes like the example's");
  if (!strides) return withElementsOf(op.newContiguous(inferred, self.dtype()), self);
  return viewWith(self, inferred, std::move(*strides));
}

MetaTensor flatten(OpCall& op, const MetaTensor& self, int64_t first, int64_t last) {
  first = op.wrapDim(first, self.rank());
  last = op.wrapDim(last, self.rank());
  op.require(first <= last, "start_dim {} comes after end_dim {}", first, last);
  if (self.rank() == 0) return reshape(op, self, {1});
  if (first == last) return self;
  const std::span<const SymInt> old = self.sizes();
  Dims sizes(old.first(first));
  sizes.push_back(product(old.subspan(first, last - first + 1)));
  sizes.append(old.subspan(last + 1));
  return reshape(op, self, sizes);
}

MetaTensor permute(OpCall& op, const MetaTensor& self, const Ints& dims) {
  op.require(dims.size() == self.sizes().size(), "{} is no order for {} dimensions", dims, self.rank());
  distinctDims(op, dims, self.rank());
  Dims sizes;
  Dims strides;
  for (const int64_t dim : dims) {
    sizes.push_back(self.size(dim));
    strides.push_back(self.stride(dim));
  }
  return self.view(std::move(sizes), std::move(strides), self.offset());
}

MetaTensor transpose(OpCall& op, const MetaTensor& self, int64_t a, int64_t b) {
  a = op.wrapDim(a, self.rank());
  b = op.wrapDim(b, self.rank());
  if (a == b) return alias(self);
  Dims sizes = self.sizes();
  Dims strides = self.strides();
  std::swap(sizes[a], sizes[b]);
  std::swap(strides[a], strides[b]);
  return self.view(std::move(sizes), std::move(strides), self.offset());
}

MetaTensor unsqueeze(OpCall& op, const MetaTensor& self, int64_t dim) {
  dim = op.wrapDim(dim, self.rank() + 1);
  Dims sizes = self.sizes();
  Dims strides = self.strides();
  strides.insertAt(dim, dim < self.rank() ? self.size(dim) * self.stride(dim) : 1);
  sizes.insertAt(dim, 1);
  return self.view(std::move(sizes), std::move(strides), self.offset());
}

MetaTensor squeeze(OpCall& op, const MetaTensor& self, int64_t dim) {
  dim = op.wrapDim(dim, self.rank());
  if (self.rank() == 0 || !op.decide(self.size(dim) == 1, "whether a dimension is squeezed")) return alias(self);
  return selectIndex(op, self, dim, 0);
}

MetaTensor expand(OpCall& op, const MetaTensor& self, const Dims& sizes) {
  op.require(sizes.size() >= self.sizes().size(), "{} has fewer dimensions than the tensor", sizes);
  const size_t added = sizes.size() - self.sizes().size();
  Dims result = sizes;
  Strides strides{Dims(sizes.size()), self.meta().hasExactUnitStrides};
  for (size_t dim = sizes.size(); dim-- > 0;) {
    const bool isNew = dim < added;
    const SymInt size = isNew ? 1 : self.sizes()[dim - added];
    SymInt stride = 0;
    if (!isNew)
      stride = self.strides()[dim - added];
    else if (self.rank() > 0)
      stride = result[dim + 1] * strides.values[dim + 1];

    if (!isNew && isPlaceholder(op, sizes[dim])) result[dim] = size;
    const SymInt target = result[dim];
    op.require(target >= 0, "a dimension cannot be expanded to the size {}", target);
    op.require((target == size) | (size == 1), "the size {} cannot be expanded to {}", size, target);
    if (op.proves(target == size)) {
      strides.values[dim] = stride;
    } else if (op.proves(size == 1)) {
      if (!stride.isSameAs(0)) strides.hasExactUnitStrides &= target != 1;
    } else {
      strides.values[dim] = select(target == size, stride, 0);
    }
  }
  return viewWith(self, result, std::move(strides));
}

MetaTensor slice(OpCall& op, const MetaTensor& self, int64_t dim, std::optional<SymInt> start,
                 std::optional<SymInt> end, SymInt step) {
  op.require(self.rank() > 0, "a tensor with no dimensions cannot be sliced");
  dim = op.wrapDim(dim, self.rank());
  op.require(step > 0, "the step must be positive, not {}", step);
  const SymInt size = self.size(dim);

  // A literal beyond 2**62, such as Python's open end, lies outside every real tensor.
  auto clamped = [&](SymInt bound) {
    if (bound.isConstant() && !bound.isInline()) return (bound < 0).isTrue() ? SymInt(0) : size;
    return fromEnd(bound, size);
  };
  SymInt first = start ? max(clamped(*start), 0) : 0;
  const SymInt last = end ? min(clamped(*end), size) : size;
  const SymInt length = ceilDiv(max(last - first, 0), step);
  // A start past the end leaves no elements, and then the offset means nothing: its formula needs no second clamp.
  if (size.isConstant()) first = min(first, size);

  Dims sizes = self.sizes();
  Dims strides = self.strides();
  sizes[dim] = length;
  if (step.isInline() || !step.isConstant()) strides[dim] *= step;
  return self.view(std::move(sizes), std::move(strides), self.offset() + first * self.stride(dim));
}

MetaTensor narrow(OpCall& op, const MetaTensor& self, int64_t dim, SymInt start, SymInt length) {
  op.require(self.rank() > 0, "a tensor with no dimensions cannot be narrowed");
  dim = op.wrapDim(dim, self.rank());
  const SymInt size = self.size(dim);
  op.require(length >= 0, "the length {} is negative", length);
  op.require((start >= -size) & (start <= size), "the start {} is outside the size {}", start, size);
  start = fromEnd(start, size);
  op.require(start + length <= size, "the start {} and length {} exceed the size {}", start, length, size);
  Dims sizes = self.sizes();
  sizes[dim] = length;
  return self.view(std::move(sizes), self.strides(), self.offset() + start * self.stride(dim));
}

MetaTensor selectIndex(OpCall& op, const MetaTensor& self, int64_t dim, SymInt index) {
  op.require(self.rank() > 0, "a tensor with no dimensions cannot be indexed");
  dim = op.wrapDim(dim, self.rank());
  const SymInt size = self.size(dim);
  op.require((index >= -size) & (index < size), "the index {} is outside the size {}", index, size);
  Dims sizes = self.sizes();
  Dims strides = self.strides();
  sizes.eraseAt(dim);
  strides.eraseAt(dim);
  return self.view(std::move(sizes), std::move(strides), self.offset() + fromEnd(index, size) * self.stride(dim));
}

MetaTensor diagonal(OpCall& op, const MetaTensor& self, SymInt offset, int64_t dim1, int64_t dim2) {
  dim1 = op.wrapDim(dim1, self.rank());
  dim2 = op.wrapDim(dim2, self.rank());
  op.require(dim1 != dim2, "a diagonal needs two different dimensions, but both are {}", dim1);
  const SymInt row = max(-offset, 0);
  const SymInt column = max(offset, 0);
  Dims sizes;
  Dims strides;
  for (int64_t dim = 0; dim < self.rank(); ++dim) {
    if (dim == dim1 || dim == dim2) continue;
    sizes.push_back(self.size(dim));
    strides.push_back(self.stride(dim));
  }
  sizes.push_back(max(min(self.size(dim1) - row, self.size(dim2) - column), 0));
  strides.push_back(self.stride(dim1) + self.stride(dim2));
  const SymInt skipped = sizes.back().isSameAs(0) ? 0 : row * self.stride(dim1) + column * self.stride(dim2);
  return self.view(std::move(sizes), std::move(strides), self.offset() + skipped);
}

MetaTensor clone(OpCall& op, const MetaTensor& self, MemoryFormat format) {
  return withElementsOf(op.newLike(self, std::nullopt, format), self);
}

MetaTensor cloneWithStrides(OpCall& op, const MetaTensor& self) {
  if (self.isConj() || self.isNeg() || op.decideLayout(isExpanded(self), "whether the input is expanded"))
    return op.newLike(self);
  return {{.dtype = self.dtype(),
           .sizes = self.sizes(),
           .strides = self.strides(),
           .offset = self.offset(),
           .hasExactUnitStrides = self.meta().hasExactUnitStrides,
           .requiresGrad = op.tracksGrad() && isInexact(self.dtype())},
          std::make_shared<Storage>(op.env(), self.device(), self.storage()->nbytes())};
}

MetaTensor contiguous(OpCall& op, const MetaTensor& self, MemoryFormat format) {
  if (op.decideLayout(isContiguous(self, format), "whether contiguous copies")) return self;
  op.require(format != MemoryFormat::Preserve, "contiguous cannot take preserve_format");
  return clone(op, self, format);
}

MetaTensor resolved(OpCall& op, const MetaTensor& self) {
  return self.isConj() || self.isNeg() ? clone(op, self) : self;
}

MetaTensor toDType(OpCall& op, const MetaTensor& self, DType dtype) {
  return self.dtype() == dtype ? self : withElementsOf(op.newLike(self, dtype), self);
}

MetaTensor withElementsOf(MetaTensor copy, const MetaTensor& source) {
  if (const auto elements = elementsOf(source)) setElements(copy, *elements);
  return copy;
}

MetaTensor withSizes(const MetaTensor& self, const Dims& sizes) {
  if (areEqual(self.sizes(), sizes).isTrue()) return self;
  TensorMeta meta = self.meta();
  meta.sizes = sizes;
  return self.changed(std::move(meta));
}

MetaTensor withoutBase(const MetaTensor& self) { return {TensorMeta(self.meta()), self.storage()}; }

}  // namespace metatrace::aten
