// Whether new sizes can view a tensor. Its dimensions form runs that are contiguous within themselves, and a view
// exists exactly when no new dimension straddles two runs.

#include "metatrace/tensor/strides.h"

namespace metatrace {
namespace {

/// Whether no trailing dimensions of `sizes` hold exactly `count` elements.
SymBool straddles(const Dims& sizes, SymInt count) {
  SymBool misses = true;
  SymInt trailing = 1;
  for (size_t dim = sizes.size(); dim-- > 0;) {
    trailing *= sizes[dim];
    misses &= trailing != count;
  }
  return misses;
}

/// A condition that holds at the example and rules a view out: a proved one if there is any.
SymBool findObstacle(const ShapeEnv& env, const MetaTensor& tensor, const Dims& sizes) {
  SymBool best = false;
  SymBool areAdjacent = false;  // The last dimension seen that is larger than 1 is so, and those since are 1.
  SymInt innerExtent = 1;
  SymInt innerCount = 1;
  for (int64_t dim = tensor.rank(); dim-- > 0; innerCount *= tensor.size(dim)) {
    const SymBool isUnit = tensor.size(dim) == 1;
    if (env.likely(isUnit)) {
      areAdjacent &= isUnit;
      continue;
    }
    if (const SymBool isGap = areAdjacent & !isUnit & (tensor.stride(dim) != innerExtent); env.likely(isGap)) {
      const SymBool obstacle = (tensor.numel() != 0) & isGap & straddles(sizes, innerCount);
      if (env.proves(obstacle)) return true;
      if (best.isFalse() && env.likely(obstacle)) best = obstacle;
    }
    areAdjacent = !isUnit;
    innerExtent = tensor.stride(dim) * tensor.size(dim);
  }
  if (best.isFalse()) throw Unsupported("whether this is a view or a copy cannot be told without example sizes");
  return best;
}

}  // namespace

Viewability viewStrides(const ShapeEnv& env, const MetaTensor& tensor, const Dims& sizes) {
  if (tensor.hasCanonicalStrides()) return {Strides{contiguousStrides(sizes)}, true};
  const SymBool isEmpty = tensor.numel() == 0;
  if (tensor.rank() == 0 || env.likely(isEmpty)) {
    const bool keepsStrides = areEqual(tensor.sizes(), sizes).isTrue();
    return {Strides{keepsStrides ? tensor.strides() : contiguousStrides(sizes)}, isEmpty | (tensor.rank() == 0)};
  }

  Strides strides{Dims(sizes.size()), tensor.meta().hasExactUnitStrides};
  SymBool fits = true;
  size_t unplaced = sizes.size();
  for (int64_t dim = tensor.rank(); dim > 0;) {
    const SymInt step = tensor.stride(dim - 1);
    SymInt runLength = tensor.size(--dim);
    for (; dim > 0; runLength *= tensor.size(--dim)) {
      const SymBool continues = (tensor.size(dim - 1) == 1) | (tensor.stride(dim - 1) == runLength * step);
      if (!env.likely(continues)) break;
      fits &= continues;
    }

    SymInt placed = 1;
    auto isShort = [&] { return !placed.isSameAs(runLength) && env.example(placed) < env.example(runLength); };
    for (; unplaced > 0 && (dim == 0 || isShort() || env.example(sizes[unplaced - 1]) == 1); --unplaced) {
      strides.values[unplaced - 1] = placed * step;
      placed *= sizes[unplaced - 1];
      if (!sizes[unplaced - 1].isConstant() && env.example(sizes[unplaced - 1]) == 1)
        strides.hasExactUnitStrides &= sizes[unplaced - 1] == 1;
    }
    if (dim == 0) break;  // The counts of elements are equal, so the last run fits if the others do.
    if (!env.likely(placed == runLength)) return {std::nullopt, findObstacle(env, tensor, sizes)};
    fits &= placed == runLength;
    // Eager gives a size-1 dimension on either side of this gap to the run inside it.
    strides.hasExactUnitStrides &= tensor.size(dim - 1) != 1;
    if (unplaced > 0) strides.hasExactUnitStrides &= sizes[unplaced - 1] != 1;
  }
  return {std::move(strides), isEmpty | fits};
}

}  // namespace metatrace
