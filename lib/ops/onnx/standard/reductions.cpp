// Operators that combine the elements along axes.

#include "onnx/families.h"
#include "onnx/folding.h"

#include <llvm/ADT/STLExtras.h>

namespace metatrace::onnx {
namespace {

enum class Total : uint8_t { Other, Sum, Product, Least, Greatest };

template <class Number>
Number accumulate(Total total, Number a, Number b) {
  return total == Total::Sum ? a + b : total == Total::Product ? a * b : total == Total::Least ? min(a, b) : max(a, b);
}

/// Of integers that are all reduced to one.
std::optional<SymScalar> totalOf(OpCall& op, const MetaTensor& input, Total total) {
  if (const std::optional<Elements> elements = knownElements(input)) {
    if (elements->empty() && total >= Total::Least) return std::nullopt;
    SymInt value = elements->empty() ? SymInt(total == Total::Product ? 1 : 0) : asInt(elements->front());
    for (size_t i = 1; i < elements->size(); ++i) value = accumulate(total, value, asInt((*elements)[i]));
    return total < Total::Least ? unlessRounded(value) : value;
  }
  const std::optional<ElementBounds> bounds = boundsOf(input);
  if (bounds && total == Total::Sum && bounds->least.isSameAs(bounds->greatest)) return bounds->least * input.numel();
  if (!bounds || total < Total::Least || !prefer(op, input.numel() >= 1, "there is an element to reduce"))
    return std::nullopt;
  return total == Total::Least ? bounds->least : bounds->greatest;
}

/// Only where the order of the steps cannot change the rounding.
std::optional<SymScalar> totalOfFloats(const MetaTensor& input, Total total) {
  const Elements elements = knownElements(input).value_or(Elements());
  if (elements.empty() || (total < Total::Least && elements.size() > 2)) return std::nullopt;
  SymFloat value = asFloat(elements.front());
  for (const SymScalar& element : elements.subspan(1)) value = accumulate(total, value, asFloat(element));
  return value;
}

void reduce(OpCall& op, Total total) {
  const MetaTensor& input = op.tensor(0);
  const bool keepsRank = switchOf(op, "keepdims");
  const std::optional<Ints> given = constantsOf(op, "axes");
  if (!given) {
    const int64_t rank = input.rank() - (keepsRank ? 0 : countOfDataAxes(op));
    return op.returns(newTensor(op, dataSizes(op, rank, "a size beside axes which depend on data"), input.dtype()));
  }
  if (given->empty() && switchOf(op, "noop_with_empty_axes")) return likeInput(op);
  Ints axes;
  for (const int64_t axis : *given) axes.push_back(axisIn(op, axis, input.rank()));
  Dims sizes;
  for (int64_t dim = 0; dim < input.rank(); ++dim)
    if (const bool isReduced = axes.empty() || llvm::is_contained(axes, dim); keepsRank || !isReduced)
      sizes.push_back(isReduced ? 1 : input.size(dim));
  const MetaTensor result = newTensor(op, sizes, input.dtype());
  if (total != Total::Other && result.numel().isSameAs(1))
    fillElements(op, result, [&](const Ints&) {
      return isIntegerOrBool(input.dtype()) ? totalOf(op, input, total) : totalOfFloats(input, total);
    });
  op.returns(result);
}

void addReduction(RuleTable& rules, std::string_view name, Total total, int axesAsInput = 18) {
  const RuleFunction rule = [total](OpCall& op) { reduce(op, total); };
  rules.add(fmt::format("onnx.{}.1", name), "(Tensor data, *, int[]? axes=None, int keepdims=1) -> Tensor", rule);
  rules.add(fmt::format("onnx.{}.{}", name, axesAsInput),
            "(Tensor data, Tensor? axes=None, *, int keepdims=1, int noop_with_empty_axes=0) -> Tensor", rule);
}

void placeOfExtreme(OpCall& op) {
  Dims sizes = op.tensor(0).sizes();
  const int64_t axis = axisIn(op, op.integer("axis"), std::ssize(sizes));
  const SymInt length = std::exchange(sizes[axis], 1);
  op.require(unless(op, hasNoElement(sizes), length >= 1), "there is no element to choose from");
  if (!switchOf(op, "keepdims")) sizes.eraseAt(axis);
  op.returns(newTensor(op, sizes, DType::Int64));
}

void topK(OpCall& op) {
  Dims sizes = op.tensor(0).sizes();
  SymInt& size = sizes[axisIn(op, op.integer("axis"), std::ssize(sizes))];
  const SymInt count = integerOf(op, "k");
  op.require(count <= size, "it cannot take {} of {} elements", count, size);
  size = count;
  const MetaTensor values = newTensor(op, sizes, op.tensor(0).dtype());
  op.returns(values, newSameSizes(op, values, DType::Int64));
}

void alongAxis(OpCall& op) {
  axisIn(op, op.integer("axis"), op.tensor(0).rank());
  likeInput(op);
}

void cumulative(OpCall& op, Total total) {
  const MetaTensor& input = op.tensor(0);
  for (const int64_t axis : constantsOf(op, "axis").value_or(Ints())) axisIn(op, axis, input.rank());
  const MetaTensor result = newSameSizes(op, input);
  if (input.rank() == 1 && isInteger(input.dtype()) && knownElements(input) && !switchOf(op, "reverse")) {
    SymInt running = total == Total::Sum ? 0 : 1;
    fillElements(op, result, [&](const Ints& at) {
      const SymInt before = std::exchange(running, accumulate(total, running, asInt(elementAt(input, at))));
      return switchOf(op, "exclusive") ? before : running;
    });
  }
  op.returns(result);
}

/// Scores are `[batch, classes, ...]`, and labels `[batch, ...]`.
MetaTensor classLoss(OpCall& op) {
  const MetaTensor& scores = op.tensor(0);
  op.require(scores.rank() >= 2, "the scores need a batch and classes, not {}", scores);
  Dims sizes = scores.sizes();
  sizes.eraseAt(1);
  op.requireEqual(op.tensor(1).sizes(), sizes, "the sizes of the labels and the scores");
  return newTensor(op, op.string("reduction") == "none" ? sizes : Dims(), scores.dtype());
}

}  // namespace

void registerReductionRules(RuleTable& rules) {
  for (const char* name : {"ReduceL1", "ReduceL2", "ReduceLogSum", "ReduceLogSumExp", "ReduceMean", "ReduceSumSquare"})
    addReduction(rules, name, Total::Other);
  addReduction(rules, "ReduceSum", Total::Sum, 13);
  addReduction(rules, "ReduceProd", Total::Product);
  addReduction(rules, "ReduceMin", Total::Least);
  addReduction(rules, "ReduceMax", Total::Greatest);
  addEach(rules, "ArgMax.1 ArgMin.1", "(Tensor data, *, int axis=0, int keepdims=1, int select_last_index=0) -> Tensor",
          placeOfExtreme);
  rules.add("onnx.TopK.1", "(Tensor X, *, int k, int axis=-1) -> (Tensor, Tensor)", topK);
  rules.add("onnx.TopK.10", "(Tensor X, Tensor k, *, int axis=-1, int largest=1, int sorted=1) -> (Tensor, Tensor)",
            topK);

  addEach(rules, "Softmax.1 LogSoftmax.1 Hardmax.1", "(Tensor input, *, int axis=1) -> Tensor", alongAxis);
  addEach(rules, "Softmax.13 LogSoftmax.13 Hardmax.13", "(Tensor input, *, int axis=-1) -> Tensor", alongAxis);
  rules.add("onnx.LogCumSumExp.29", "(Tensor X, *, int axis=0) -> Tensor", alongAxis);
  rules.add("onnx.LpNormalization.1", "(Tensor input, *, int axis=-1, int p=2) -> Tensor", alongAxis);
  constexpr std::string_view kCumulative = "(Tensor x, Tensor axis, *, int exclusive=0, int reverse=0) -> Tensor";
  rules.add("onnx.CumSum.11", kCumulative, [](OpCall& op) { cumulative(op, Total::Sum); });
  rules.add("onnx.CumProd.26", kCumulative, [](OpCall& op) { cumulative(op, Total::Product); });

  rules.add("onnx.NegativeLogLikelihoodLoss.12",
            "(Tensor input, Tensor target, Tensor? weight=None, *, int? ignore_index=None, str reduction=\"mean\") -> "
            "Tensor",
            [](OpCall& op) { op.returns(classLoss(op)); });
  rules.add(
      "onnx.SoftmaxCrossEntropyLoss.12",
      "(Tensor scores, Tensor labels, Tensor? weights=None, *, int? ignore_index=None, str reduction=\"mean\") -> "
      "(Tensor, Tensor)",
      [](OpCall& op) { op.returns(classLoss(op), newSameSizes(op, op.tensor(0))); });
}

}  // namespace metatrace::onnx
