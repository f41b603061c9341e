// Operators that keep or repeat every element, and change where it stands.

#include "broadcast.h"
#include "metatrace/tensor/modes.h"
#include "onnx/families.h"
#include "onnx/folding.h"

#include <llvm/ADT/STLExtras.h>

namespace metatrace::onnx {
namespace {

/// Without `allowzero`, a 0 in the shape means the input's size there, and so does a formula that comes out as 0.
SymInt sizeOrCopy(OpCall& op, SymInt wanted, const MetaTensor& input, int64_t dim) {
  if (dim >= input.rank()) {
    op.require(wanted != 0, "a 0 at position {} of the shape has no size to copy", dim);
    return wanted;
  }
  const SymInt own = input.size(dim);
  if (wanted.isSameAs(own) || op.proves(wanted != 0)) return wanted;
  if (op.proves(wanted == 0)) return own;
  if (const FactScope scope(op.env(), wanted == 0); op.proves(own == 0)) return wanted;
  if (op.env().dependsOnData(wanted)) return select(wanted == 0, own, wanted);
  return prefer(op, wanted != 0, "a size of 0 would copy the input's") ? wanted : own;
}

/// Where data may give a 0 and copying a size for it would not fit, the size is simply what was asked for.
void ruleOutCopies(OpCall& op, const Dims& wanted, Dims& sizes) {
  for (size_t dim = 0; dim < std::min(sizes.size(), op.tensor(0).sizes().size()); ++dim) {
    if (sizes[dim].isSameAs(wanted[dim]) || !op.env().dependsOnData(wanted[dim]) || holdsRawData(op.env(), wanted[dim]))
      continue;
    Dims copied = sizes;
    copied[dim] = op.tensor(0).sizes()[dim];
    if (op.proves(wanted[dim] == 0)) continue;
    if (const FactScope scope(op.env(), wanted[dim] == 0); !op.proves(product(copied) != op.tensor(0).numel()))
      continue;
    op.require(wanted[dim] != 0, "a 0 at position {} of the shape would copy a size that does not fit", dim);
    sizes[dim] = wanted[dim];
  }
}

SymInt productWithoutZeros(Dims sizes) {
  for (SymInt& size : sizes) size = max(size, SymInt(1));
  return product(sizes);
}

void reshape(OpCall& op) {
  const MetaTensor& input = op.tensor(0);
  const Dims wanted = shapeArgument(op, 1, input.dtype());
  Dims sizes = wanted;
  const bool allowsZero = switchOf(op, "allowzero");
  std::optional<size_t> open;
  SymInt known = 1;
  for (size_t dim = 0; dim < sizes.size(); ++dim) {
    SymInt& size = sizes[dim];
    if (holdsRawData(op.env(), size) && !op.proves(size >= 1)) {
      size = dataSize(op, "a size of a shape that depends on data");  // The element itself may be 0 or -1.
    } else if (!prefer(op, size >= 0, "a size of -1 would be inferred")) {
      op.require(size == -1, "the shape has the negative size {}", size);
      op.require(!open, "the shape has -1 twice");
      open = dim;
      continue;
    } else if (!allowsZero) {
      size = sizeOrCopy(op, size, input, static_cast<int64_t>(dim));
    }
    known *= size;
  }
  if (open && allowsZero && known.isSameAs(0) && input.numel().isSameAs(0)) {
    // The standard forbids this. The runtime leaves out the zeros on both sides.
    sizes[*open] = 1;
    const SymInt have = productWithoutZeros(input.sizes());
    op.require(mod(have, productWithoutZeros(sizes)) == 0, "{} cannot be reshaped to {}", input.sizes(), sizes);
    sizes[*open] = floorDiv(have, productWithoutZeros(sizes));
  } else if (open) {
    op.require(known != 0, "-1 has no one meaning beside a size of 0");
    op.require(mod(input.numel(), known) == 0, "{} elements cannot be split into parts of {}", input.numel(), known);
    sizes[*open] = floorDiv(input.numel(), known);
  } else {
    ruleOutCopies(op, wanted, sizes);
    op.require(product(sizes) == input.numel(), "{} cannot be reshaped to {}", input.sizes(), sizes);
  }
  op.returns(reshaped(op, input, sizes));
}

void flatten(OpCall& op) {
  const MetaTensor& input = op.tensor(0);
  const int64_t axis = op.integer("axis") == input.rank() ? input.rank() : axisIn(op, op.integer("axis"), input.rank());
  const std::span<const SymInt> sizes = input.sizes();
  op.returns(reshaped(op, input, {product(sizes.first(axis)), product(sizes.subspan(axis))}));
}

void squeeze(OpCall& op) {
  const MetaTensor& input = op.tensor(0);
  const std::optional<Ints> given = constantsOf(op, "axes");
  if (!given) {
    const int64_t rank = input.rank() - countOfDataAxes(op);
    return op.returns(reshaped(op, input, dataSizes(op, rank, "a size that is left by axes which depend on data")));
  }
  Ints axes;
  for (const int64_t axis : *given) axes.push_back(axisIn(op, axis, input.rank()));
  Dims sizes;
  for (int64_t dim = 0; dim < input.rank(); ++dim) {
    const SymBool isOne = input.size(dim) == 1;
    const bool mayGuard = currentModes().guardsRanks && !op.env().dependsOnData(isOne);
    if (axes.empty() && !mayGuard && op.env().prove(isOne) == Truth::Unknown)
      throw UnknownRank(input.dtype(), fmt::format("the rank hangs on whether {} is 1", input.size(dim)));
    if (llvm::is_contained(axes, dim))
      op.require(isOne, "dimension {} has size {}, not 1", dim, input.size(dim));
    else if (!axes.empty() || prefer(op, !isOne, "a size of 1 would be squeezed"))
      sizes.push_back(input.size(dim));
  }
  op.returns(reshaped(op, input, sizes));
}

void unsqueeze(OpCall& op) {
  const MetaTensor& input = op.tensor(0);
  const int64_t rank = input.rank() + std::ssize(shapeArgument(op, "axes", input.dtype()));
  const std::optional<Ints> given = constantsOf(op, "axes");
  if (!given) return op.returns(reshaped(op, input, dataSizes(op, rank, "a size beside axes which depend on data")));
  Ints axes = axesIn(op, *given, rank);
  llvm::sort(axes);
  Dims sizes = input.sizes();
  for (const int64_t axis : axes) sizes.insertAt(axis, 1);
  op.returns(reshaped(op, input, sizes));
}

void transpose(OpCall& op) {
  const MetaTensor& input = op.tensor(0);
  Ints order = op.integers("perm");
  if (op.isNone("perm"))
    for (int64_t dim = input.rank(); dim-- > 0;) order.push_back(dim);
  op.require(std::ssize(order) == input.rank() && llvm::all_of(order, [](int64_t dim) { return dim >= 0; }),
             "{} is no permutation of {} dimensions", order, input.rank());
  Dims sizes;
  for (const int64_t dim : axesIn(op, order, input.rank())) sizes.push_back(input.size(dim));
  const MetaTensor result = newTensor(op, sizes, input.dtype());
  keepBounds(input, result);
  pickElements(op, input, result, [&](Ints& at) {
    const Ints moved = at;
    for (size_t dim = 0; dim < order.size(); ++dim) at[order[dim]] = moved[dim];
  });
  op.returns(result);
}

void expand(OpCall& op) {
  const MetaTensor& input = op.tensor(0);
  const Dims shape = shapeArgument(op, 1, input.dtype());
  for (const SymInt size : shape) op.require(size >= 0, "the shape has the negative size {}", size);
  const MetaTensor result = newTensor(op, broadcastSizes(op, input.sizes(), shape), input.dtype());
  keepBounds(input, result);
  pickElements(op, input, result, [](Ints&) {});
  op.returns(result);
}

void tile(OpCall& op) {
  const MetaTensor& input = op.tensor(0);
  requireRank(op, op.tensor(1), 1, "the repeats");
  Dims sizes = integersOf(op, 1, input.rank());
  for (int64_t dim = 0; dim < input.rank(); ++dim) {
    op.require(sizes[dim] >= 0, "it cannot repeat {} times", sizes[dim]);
    sizes[dim] *= input.size(dim);
  }
  const MetaTensor result = newTensor(op, sizes, input.dtype());
  keepBounds(input, result);
  pickElements(op, input, result, [&](Ints& at) {
    for (int64_t dim = 0; dim < input.rank(); ++dim) at[dim] %= input.size(dim).inlineValue();
  });
  op.returns(result);
}

/// Parts that are one wide along the last axis keep their own bounds, as the coordinates for `GatherND` do.
void joinBounds(const TensorList& parts, int64_t axis, const MetaTensor& result) {
  if (axis != result.rank() - 1 || !isInteger(result.dtype())) return;
  std::vector<ElementBounds> columns;
  for (const MetaTensor* part : parts) {
    const std::optional<ElementBounds> bounds = part->size(axis).isSameAs(1) ? boundsOf(*part) : std::nullopt;
    if (!bounds) return;
    columns.push_back(*bounds);
  }
  storeBounds(result, std::move(columns));
}

void joinElements(OpCall& op, const TensorList& parts, int64_t axis, const MetaTensor& result) {
  auto isKnown = [](const MetaTensor* part) { return knownElements(*part).has_value(); };
  if (!isSmall(result.sizes())) return joinBounds(parts, axis, result);
  // A shape may have some sizes from data, which must not hide the others.
  const bool mayBeShape = result.rank() == 1 && result.numel().inlineValue() <= 2 * kHighestRank &&
                          (result.dtype() == DType::Int64 || result.dtype() == DType::Int32);
  if (mayBeShape && llvm::any_of(parts, isKnown))
    for (const MetaTensor* part : parts) integersOf(op, *part);
  if (!llvm::all_of(parts, isKnown)) return joinBounds(parts, axis, result);
  fillElements(op, result, [&](Ints at) {
    const MetaTensor* const* part = parts.begin();
    for (; at[axis] >= (*part)->size(axis).inlineValue(); ++part) at[axis] -= (*part)->size(axis).inlineValue();
    return elementAt(**part, at);
  });
}

void concat(OpCall& op) {
  const TensorList parts = op.tensors(0);
  op.require(!parts.empty(), "it has no operand");
  const int64_t axis = axisIn(op, op.integer("axis"), parts[0]->rank());
  // The runtime does not look at the other sizes of an empty part, but takes the first one's if all are empty.
  auto counts = [&](const MetaTensor* part) { return !part->numel().isSameAs(0); };
  const auto* const first = llvm::find_if(parts, counts);
  Dims sizes = (first == parts.end() ? parts[0] : *first)->sizes();
  Dims lengths;
  for (const MetaTensor* part : parts) {
    requireSameDType(op, *parts[0], *part);
    requireRank(op, *part, parts[0]->rank(), "each operand");
    lengths.push_back(part->size(axis));
  }
  for (const MetaTensor* part : parts)
    for (int64_t dim = 0; dim < part->rank() && counts(part); ++dim)
      if (dim != axis) sizes[dim] = op.requireEqual(sizes[dim], part->size(dim), "sizes beside the axis");
  if (first != parts.begin() && first != parts.end()) {
    sizes[axis] = lengths[0];
    op.require(areEqual(sizes, parts[0]->sizes()) | ((*first)->numel() >= 1), "empty parts differ in their sizes");
  }
  sizes[axis] = sum(lengths);
  const MetaTensor result = newTensor(op, sizes, parts[0]->dtype());
  joinElements(op, parts, axis, result);
  op.returns(result);
}

}  // namespace

void registerReshapeRules(RuleTable& rules) {
  rules.add("onnx.Reshape.5", "(Tensor data, Tensor shape, *, int allowzero=0) -> Tensor", reshape);
  rules.add("onnx.Flatten.1", "(Tensor input, *, int axis=1) -> Tensor", flatten);
  rules.add("onnx.Squeeze.1", "(Tensor data, *, int[]? axes=None) -> Tensor", squeeze);
  rules.add("onnx.Squeeze.13", "(Tensor data, Tensor? axes=None) -> Tensor", squeeze);
  rules.add("onnx.Unsqueeze.1", "(Tensor data, *, int[] axes) -> Tensor", unsqueeze);
  rules.add("onnx.Unsqueeze.13", "(Tensor data, Tensor axes) -> Tensor", unsqueeze);
  rules.add("onnx.Transpose.1", "(Tensor data, *, int[]? perm=None) -> Tensor", transpose);
  rules.add("onnx.Expand.8", "(Tensor input, Tensor shape) -> Tensor", expand);
  rules.add("onnx.Tile.6", "(Tensor input, Tensor repeats) -> Tensor", tile);
  rules.add("onnx.Concat.4", "(Tensor[] inputs, *, int axis) -> Tensor", concat);
}

}  // namespace metatrace::onnx
