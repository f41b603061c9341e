// Operators that pick or place elements by index or by mask.

#include "onnx/families.h"
#include "onnx/folding.h"
#include "traffic.h"

#include <llvm/ADT/STLExtras.h>

namespace metatrace::onnx {
namespace {

void requireIndexDType(OpCall& op, const MetaTensor& indices) {
  op.require(indices.dtype() == DType::Int64 || indices.dtype() == DType::Int32, "indices cannot be {}",
             indices.dtype());
}

/// This is how a table of positions bounds a length, and how one input's size bounds another's.
void requireWithin(OpCall& op, ElementBounds bounds, SymInt size, SymBool isEmpty) {
  if (holdsRawData(op.env(), bounds.least) || holdsRawData(op.env(), bounds.greatest)) return;
  op.require(unless(op, isEmpty, bounds.greatest < size), "the index {} is beyond a size of {}", bounds.greatest, size);
  op.require(unless(op, isEmpty, bounds.least >= -size), "the index {} is beyond a size of {}", bounds.least, size);
}

void requireIndicesWithin(OpCall& op, const MetaTensor& indices, SymInt size) {
  requireIndexDType(op, indices);
  if (const std::optional<ElementBounds> bounds = boundsOf(indices))
    requireWithin(op, *bounds, size, hasNoElement(indices.sizes()));
}

/// From the start, if it is a number that is in range.
std::optional<int64_t> fixedIndex(const SymScalar& index, SymInt size) {
  const std::optional<int64_t> value = asInt(index).constant();
  if (!value || *value < -size.inlineValue() || *value >= size.inlineValue()) return std::nullopt;
  return *value < 0 ? *value + size.inlineValue() : *value;
}

void gather(OpCall& op) {
  const MetaTensor& data = op.tensor(0);
  const MetaTensor& indices = op.tensor(1);
  const int64_t axis = axisIn(op, op.integer("axis"), data.rank());
  requireIndicesWithin(op, indices, data.size(axis));
  Dims sizes = sizesBetween(data.sizes(), 0, axis);
  sizes.append(indices.sizes());
  sizes.append(sizesBetween(data.sizes(), axis + 1, data.rank()));
  const MetaTensor result = newTensor(op, sizes, data.dtype());
  if (knownElements(data) && knownElements(indices) && !data.numel().isSameAs(0))
    fillElements(op, result, [&](Ints at) -> std::optional<SymScalar> {
      const Ints own = std::span<const int64_t>(at).subspan(axis, indices.rank());
      const std::optional<int64_t> index = fixedIndex(elementAt(indices, own), data.size(axis));
      if (!index) return std::nullopt;
      for (int64_t dim = 0; dim < indices.rank(); ++dim) at.eraseAt(axis);
      at.insertAt(axis, *index);
      return elementAt(data, at);
    });
  op.returns(result);
}

int64_t checkElementIndices(OpCall& op) {
  const MetaTensor& data = op.tensor(0);
  const MetaTensor& indices = op.tensor(1);
  const int64_t axis = axisIn(op, op.integer("axis"), data.rank());
  requireRank(op, indices, data.rank(), "the indices");
  for (int64_t dim = 0; dim < data.rank(); ++dim)
    if (dim != axis)
      op.require(indices.size(dim) <= data.size(dim),
                 "in dimension {}, the indices are larger than the data: {} and {}", dim, indices.size(dim),
                 data.size(dim));
  requireIndicesWithin(op, indices, data.size(axis));
  return axis;
}

void gatherElements(OpCall& op) {
  const int64_t axis = checkElementIndices(op);
  const MetaTensor& data = op.tensor(0);
  const MetaTensor result = newSameSizes(op, op.tensor(1), data.dtype());
  if (knownElements(data) && knownElements(op.tensor(1)) && !data.numel().isSameAs(0))
    fillElements(op, result, [&](Ints at) -> std::optional<SymScalar> {
      const std::optional<int64_t> index = fixedIndex(elementAt(op.tensor(1), at), data.size(axis));
      if (!index) return std::nullopt;
      at[axis] = *index;
      return elementAt(data, at);
    });
  op.returns(result);
}

/// A vector with some elements replaced, as when one size of a shape is set.
void scattered(OpCall& op) {
  const MetaTensor& data = op.tensor(0);
  requireSameDType(op, data, op.tensor(2));
  const MetaTensor result = newSameSizes(op, data);
  op.returns(result);
  const std::optional<Elements> indices = knownElements(op.tensor(1));
  const std::optional<Elements> updates = knownElements(op.tensor(2));
  if (data.rank() != 1 || !knownElements(data) || !indices || !updates || indices->size() != updates->size() ||
      op.string("reduction") != "none")
    return;
  std::vector<SymScalar> elements(knownElements(data)->begin(), knownElements(data)->end());
  std::vector<bool> isSet(elements.size());
  for (size_t i = 0; i < indices->size(); ++i) {
    const std::optional<int64_t> index = fixedIndex((*indices)[i], data.size(0));
    if (!index || isSet[*index]) return;
    isSet[*index] = true;
    elements[*index] = (*updates)[i];
  }
  storeElements(result, std::move(elements));
}

void scatterElements(OpCall& op) {
  checkElementIndices(op);
  op.requireEqual(op.tensor(1).sizes(), op.tensor(2).sizes(), "the sizes of the indices and the updates");
  scattered(op);
}

/// Of what `GatherND` picks, and `ScatterND` places.
Dims sizesAtCoordinates(OpCall& op, int64_t batchRank) {
  const MetaTensor& data = op.tensor(0);
  const MetaTensor& indices = op.tensor(1);
  requireIndexDType(op, indices);
  op.require(batchRank >= 0 && batchRank < indices.rank(), "{} cannot have {} batch dimensions", indices, batchRank);
  const std::optional<int64_t> coordinates = op.env().simplify(indices.size(-1)).constant();
  if (!coordinates) throw UnknownRank(data.dtype(), fmt::format("the rank hangs on {}", indices.size(-1)));
  const int64_t depth = *coordinates;
  op.require(depth <= data.rank() - batchRank, "{} cannot take {} coordinates", data, depth);
  for (int64_t dim = 0; dim < batchRank; ++dim) op.requireEqual(data.size(dim), indices.size(dim), "batch sizes");

  const std::span<const ElementBounds> columns = storedBounds(indices);
  const Elements elements = storedElements(indices);
  for (int64_t i = 0; i < depth && std::ssize(columns) == depth; ++i)
    requireWithin(op, columns[i], data.size(batchRank + i), hasNoElement(indices.sizes()));
  for (size_t i = 0; i < elements.size(); ++i)
    requireWithin(op, {asInt(elements[i]), asInt(elements[i])}, data.size(batchRank + i % depth), false);

  Dims sizes = sizesBetween(indices.sizes(), 0, indices.rank() - 1);
  sizes.append(sizesBetween(data.sizes(), batchRank + depth, data.rank()));
  return sizes;
}

/// The same tensor always has the same count.
SymInt countNonzero(OpCall& op, const MetaTensor& tensor) {
  if (const std::optional<Elements> elements = knownElements(tensor)) {
    Dims ones;
    for (const SymScalar& element : *elements) ones.push_back(asInt(asBool(element)));
    return sum(ones);
  }
  if (const std::optional<ElementBounds> bounds = boundsOf(tensor)) {
    if (op.proves((bounds->least > 0) | (bounds->greatest < 0))) return tensor.numel();
    if (op.proves((bounds->least == 0) & (bounds->greatest == 0))) return 0;
  }
  constexpr std::string_view kMeaning = "the number of nonzero elements";
  const MetaTensor& whole = tensor.base() ? tensor.base() : tensor;
  if (const std::optional<SymScalar> known = recallAnswer(whole, DataQuestion::NonzeroCount)) {
    op.env().assume(asInt(*known) <= tensor.numel(), kMeaning);  // It may have been assumed in another branch alone.
    return asInt(*known);
  }
  const SymInt count = dataSize(op, kMeaning, tensor.numel());
  // A proof may hold only in the branch that is running.
  if (!count.isConstant()) rememberAnswer(whole, DataQuestion::NonzeroCount, count);
  return count;
}

void nonzero(OpCall& op) {
  const MetaTensor& input = op.tensor(0);
  const SymInt count = countNonzero(op, input);
  const MetaTensor result = newTensor(op, {std::max<int64_t>(input.rank(), 1), count}, DType::Int64);
  if (input.rank() == 1 && count.isSameAs(input.numel())) storeBounds(result, {{0, count - 1}});
  if (input.rank() == 1 && count.isConstant() && knownElements(input)) {
    std::vector<SymScalar> places;
    for (int64_t i = 0; i < input.size(0).inlineValue(); ++i)
      if (asBool(elementAt(input, {i})).isTrue()) places.emplace_back(SymInt(i));
    storeElements(result, std::move(places));
  }
  op.returns(result);
}

void compress(OpCall& op) {
  const MetaTensor& input = op.tensor(0);
  const MetaTensor& mask = op.tensor(1);
  Dims sizes = op.isNone("axis") ? Dims{input.numel()} : input.sizes();
  SymInt& size = sizes[axisIn(op, op.optionalInteger("axis").value_or(0), std::ssize(sizes))];
  if (op.proves(mask.numel() <= size)) {
    size = countNonzero(op, mask);
  } else if (const std::optional<Elements> elements = knownElements(mask)) {
    Dims ones;
    for (const SymScalar& element : *elements) ones.push_back(asInt(asBool(element) & (size > ones.size())));
    size = sum(ones);
  } else {
    size = dataSize(op, "the number of selected slices", min(size, mask.numel()));
  }
  op.returns(newTensor(op, sizes, input.dtype()));
}

void unique(OpCall& op) {
  const MetaTensor& input = op.tensor(0);
  Dims sizes = op.isNone("axis") ? Dims{input.numel()} : input.sizes();
  SymInt& size = sizes[axisIn(op, op.optionalInteger("axis").value_or(0), std::ssize(sizes))];
  const SymInt all = std::exchange(size, dataSize(op, "the number of distinct values", size));
  op.returns(newTensor(op, sizes, input.dtype()), newTensor(op, {size}, DType::Int64),
             newTensor(op, {all}, DType::Int64), newTensor(op, {size}, DType::Int64));
}

}  // namespace

void registerGatherRules(RuleTable& rules) {
  constexpr std::string_view kGather = "(Tensor data, Tensor indices, *, int axis=0) -> Tensor";
  rules.add("onnx.Gather.1", kGather, gather).traffic(gatheredBytes);
  rules.add("onnx.GatherElements.11", kGather, gatherElements).traffic(gatheredBytes);
  rules
      .add("onnx.GatherND.11", "(Tensor data, Tensor indices, *, int batch_dims=0) -> Tensor",
           [](OpCall& op) {
             op.returns(newTensor(op, sizesAtCoordinates(op, op.integer("batch_dims")), op.tensor(0).dtype()));
           })
      .traffic(gatheredBytes);
  addEach(rules, "Scatter.9 ScatterElements.11",
          "(Tensor data, Tensor indices, Tensor updates, *, int axis=0, str reduction=\"none\") -> Tensor",
          scatterElements);
  rules.add("onnx.ScatterND.11", "(Tensor data, Tensor indices, Tensor updates, *, str reduction=\"none\") -> Tensor",
            [](OpCall& op) {
              if (op.tensor(1).rank() == 0 || op.tensor(1).size(-1).isConstant())
                op.requireEqual(op.tensor(2).sizes(), sizesAtCoordinates(op, 0),
                                "the updates' sizes and those indexed");
              scattered(op);
            });
  rules.add("onnx.NonZero.9", "(Tensor X) -> Tensor", nonzero);
  rules.add("onnx.Compress.9", "(Tensor input, Tensor condition, *, int? axis=None) -> Tensor", compress);
  rules.add("onnx.Unique.11", "(Tensor X, *, int? axis=None, int sorted=1) -> (Tensor, Tensor, Tensor, Tensor)",
            unique);
}

}  // namespace metatrace::onnx
