// Tensors that are made from sizes and numbers. The reader turns `Constant` into an input of the graph.

#include "onnx/families.h"
#include "onnx/folding.h"
#include "traffic.h"

#include <algorithm>
#include <cmath>

namespace metatrace::onnx {
namespace {

void shapeOf(OpCall& op) {
  const Dims& sizes = op.tensor(0).sizes();
  const int64_t rank = std::ssize(sizes);
  auto clamped = [&](int64_t index) { return std::clamp<int64_t>(index < 0 ? index + rank : index, 0, rank); };
  const int64_t start = clamped(op.integer("start"));
  const int64_t end = std::max(start, clamped(op.optionalInteger("end").value_or(rank)));
  const MetaTensor result = newTensor(op, {end - start}, DType::Int64);
  storeElements(result, {sizes.begin() + start, sizes.begin() + end});
  op.returns(result);
}

void sizeOf(OpCall& op) {
  const MetaTensor result = newTensor(op, {}, DType::Int64);
  storeElements(result, {op.tensor(0).numel()});
  op.returns(result);
}

void constantOfShape(OpCall& op) {
  const MetaTensor* value = op.optionalTensor("value");
  if (value) op.require(value->numel() == 1, "the value must be one number, not {}", *value);
  const DType dtype = value ? value->dtype() : DType::Float32;
  const MetaTensor result = newTensor(op, shapeArgument(op, 0, dtype), dtype);
  if (!value) storeBounds(result, {{0, 0}});
  if (value) keepBounds(*value, result);
  if (value && knownElements(*value) && (result.rank() <= 1 || isInteger(dtype)))
    fillElements(op, result, [&](const Ints&) { return storedElements(*value)[0]; });
  op.returns(result);
}

/// The runtime computes in doubles, whatever the tensors' dtype.
SymInt floatSteps(OpCall& op, SymFloat start, SymFloat limit, SymFloat delta) {
  op.require(delta != 0.0, "the step is 0");
  return max(ceil((limit - start) / delta), SymInt(0));
}

void range(OpCall& op) {
  const DType dtype = op.tensor(0).dtype();
  bool isKnown = true;
  for (const int position : {0, 1, 2}) {
    const MetaTensor& operand = op.tensor(position);
    op.require((operand.numel() == 1) & SymBool(operand.rank() <= 1), "it takes single numbers, not {}", operand);
    requireSameDType(op, op.tensor(0), operand);
    isKnown &= knownElements(operand).has_value();
  }
  if (!isInteger(dtype)) {
    auto at = [&](int position) { return asFloat(storedElements(op.tensor(position))[0]); };
    const SymInt count = isKnown ? floatSteps(op, at(0), at(1), at(2)) : dataSize(op, "the length of a range");
    return op.returns(newTensor(op, {count}, dtype));
  }
  const SymInt start = integerOf(op, 0);
  const SymInt limit = integerOf(op, 1);
  const SymInt delta = integerOf(op, 2);
  op.require(delta != 0, "the step is 0");
  const SymInt count = max(ceilDiv(limit - start, delta), SymInt(0));
  const MetaTensor result = newTensor(op, {count}, dtype);
  fillElements(op, result, [&](const Ints& at) { return start + at[0] * delta; });
  if (const SymInt last = start + (result.size(0) - 1) * delta; op.proves(delta > 0) || op.proves(delta < 0))
    storeBounds(result, {op.proves(delta > 0) ? ElementBounds{start, last} : ElementBounds{last, start}});
  op.returns(result);
}

void likeWithDType(OpCall& op) {
  op.returns(newSameSizes(op, op.tensor(0), dtypeAttribute(op, "dtype", op.tensor(0).dtype())));
}

void randomOfShape(OpCall& op) { op.returns(newTensor(op, op.symInts("shape"), dtypeAttribute(op, "dtype"))); }

void oneHot(OpCall& op) {
  Dims sizes = op.tensor(0).sizes();
  const SymInt depth = integerOf(op, "depth");
  op.require(depth >= 1, "the depth is {}", depth);
  op.require(op.tensor(2).numel() == 2, "it needs two values, not {}", op.tensor(2));
  const int64_t axis = axisIn(op, op.integer("axis"), std::ssize(sizes) + 1);
  sizes.insertAt(axis, depth);
  const MetaTensor result = newTensor(op, sizes, op.tensor(2).dtype());
  // PyTorch's `repeat_interleave` makes the repeats of a `Tile` this way.
  if (isInteger(op.tensor(0).dtype()) && knownElements(op.tensor(0)) && knownElements(op.tensor(2)))
    fillElements(op, result, [&](Ints at) -> std::optional<SymScalar> {
      const int64_t place = at[axis];
      at.eraseAt(axis);
      const SymInt index = asInt(elementAt(op.tensor(0), at));
      if (!index.isConstant()) return std::nullopt;
      return storedElements(op.tensor(2))[index.isSameAs(place) || index.isSameAs(place - depth) ? 1 : 0];
    });
  op.returns(result);
}

}  // namespace

void registerFactoryRules(RuleTable& rules) {
  rules.add("onnx.Shape.1", "(Tensor data, *, int start=0, int? end=None) -> Tensor", shapeOf).traffic(noBytes);
  rules.add("onnx.Size.1", "(Tensor data) -> Tensor", sizeOf).traffic(noBytes);
  rules.add("onnx.ConstantOfShape.9", "(Tensor input, *, Tensor? value=None) -> Tensor", constantOfShape);
  rules.add("onnx.Range.11", "(Tensor start, Tensor limit, Tensor delta, *, int stash_type=1) -> Tensor", range);
  rules.add("onnx.OneHot.9", "(Tensor indices, Tensor depth, Tensor values, *, int axis=-1) -> Tensor", oneHot);
  rules
      .add("onnx.EyeLike.9", "(Tensor input, *, int? dtype=None, int k=0) -> Tensor",
           [](OpCall& op) {
             requireRank(op, op.tensor(0), 2, "the input");
             likeWithDType(op);
           })
      .traffic(noBytes);
  rules.add("onnx.Bernoulli.15", "(Tensor input, *, int? dtype=None, float? seed=None) -> Tensor", likeWithDType)
      .effects({.isRandom = true});
  rules
      .add("onnx.RandomNormalLike.1",
           "(Tensor input, *, int? dtype=None, float mean=0.0, float scale=1.0, float? seed=None) -> Tensor",
           likeWithDType)
      .effects({.isRandom = true})
      .traffic(noBytes);
  rules
      .add("onnx.RandomUniformLike.1",
           "(Tensor input, *, int? dtype=None, float high=1.0, float low=0.0, float? seed=None) -> Tensor",
           likeWithDType)
      .effects({.isRandom = true})
      .traffic(noBytes);
  rules
      .add("onnx.RandomNormal.1",
           "(*, int[] shape, int dtype=1, float mean=0.0, float scale=1.0, float? seed=None) -> Tensor", randomOfShape)
      .effects({.isRandom = true});
  rules
      .add("onnx.RandomUniform.1",
           "(*, int[] shape, int dtype=1, float high=1.0, float low=0.0, float? seed=None) -> Tensor", randomOfShape)
      .effects({.isRandom = true});
  rules
      .add("onnx.Multinomial.7", "(Tensor input, *, int dtype=6, int sample_size=1, float? seed=None) -> Tensor",
           [](OpCall& op) {
             requireRank(op, op.tensor(0), 2, "the input");
             op.require((op.tensor(0).numel() >= 1) & (op.symInt("sample_size") >= 1), "there is nothing to sample");
             op.returns(newTensor(op, {op.tensor(0).size(0), op.symInt("sample_size")}, dtypeAttribute(op, "dtype")));
           })
      .effects({.isRandom = true});
}

}  // namespace metatrace::onnx
