// Operators that cut or pad along axes.

#include "onnx/families.h"
#include "onnx/folding.h"
#include "traffic.h"

#include <llvm/ADT/STLExtras.h>

namespace metatrace::onnx {
namespace {

/// The axes that an argument lists, or by default the first `count`. Absent if they depend on data.
std::optional<Ints> listedAxes(OpCall& op, int64_t count) {
  std::optional<Ints> axes = constantsOf(op, "axes");
  if (op.isNone("axes"))
    for (int64_t axis = 0; axis < count; ++axis) axes->push_back(axis);
  return axes ? std::optional(axesIn(op, *axes, op.tensor(0).rank())) : std::nullopt;
}

/// A bound of a slice, counted from the start. It may lie beyond either end.
SymInt placeOf(OpCall& op, SymInt bound, SymInt size) {
  constexpr int64_t kEndless = int64_t{1} << 62;
  if ((bound >= kEndless).isTrue()) return size;
  if ((bound <= -kEndless).isTrue()) return -1;
  return op.proves(bound >= 0) ? bound : select(bound < 0, bound + size, bound);
}

struct Cut {
  SymInt start;
  SymInt count;
};

Cut cutOf(OpCall& op, SymInt size, SymInt start, SymInt end, SymInt step) {
  op.require(step != 0, "the step is 0");
  if (holdsRawData(op.env(), step)) return {start, dataSize(op, "the length of a slice", size)};
  const bool isForward = prefer(op, step > 0, "the direction of a slice");
  // Clamping a bound on its other side too would change no count, and would nest formulas from slice to slice.
  const SymInt from = max(placeOf(op, start, size), SymInt(0));
  const SymInt first = isForward ? from : min(from, size - 1);
  // The runtime takes the greatest 32-bit and 64-bit integers to mean "to the end", in either direction.
  const bool isOpen = end.isSameAs(INT32_MAX) || end.isSameAs(INT64_MAX);
  const SymInt stop = isOpen ? (isForward ? size : -1) : placeOf(op, end, size);
  const SymInt span = max(isForward ? min(stop, size) - first : first - max(stop, SymInt(-1)), SymInt(0));
  const SymInt count = ((step >= INT32_MAX) | (step <= -INT32_MAX)).isTrue() ? min(span, SymInt(1))
                                                                             : ceilDiv(span, isForward ? step : -step);
  return {first, holdsRawData(op.env(), count) ? dataSize(op, "the length of a slice", size) : count};
}

/// From whichever list has a fixed length.
std::optional<int64_t> slicedAxisCount(OpCall& op) {
  for (const Arg* list : {&op.arg("axes"), &op.arg("starts"), &op.arg("ends")}) {
    if (list->isNone()) continue;
    const SymInt count = list->isTensor() ? list->tensor().numel() : SymInt(list->list().size());
    if (!count.isConstant()) continue;
    op.require(count <= op.tensor(0).rank(), "{} cannot be sliced along {} axes", op.tensor(0), count);
    return count.constant();
  }
  return std::nullopt;
}

void slice(OpCall& op) {
  const MetaTensor& input = op.tensor(0);
  const std::optional<int64_t> count = slicedAxisCount(op);
  const std::optional<Ints> axes = count ? listedAxes(op, *count) : std::nullopt;
  Dims sizes = input.sizes();
  if (!axes) {
    for (SymInt& size : sizes) size = dataSize(op, "the length of a slice", size);
    return op.returns(newTensor(op, sizes, input.dtype()));
  }
  const Dims starts = integersOf(op, "starts", *count);
  const Dims ends = integersOf(op, "ends", *count);
  const Dims steps = op.isNone("steps") ? Dims(*count, 1) : integersOf(op, "steps", *count);
  op.require(input.rank() >= 1, "a scalar cannot be sliced");
  Dims firsts;
  bool isFixed = true;
  for (size_t i = 0; i < starts.size(); ++i) {
    const Cut cut = cutOf(op, sizes[(*axes)[i]], starts[i], ends[i], steps[i]);
    sizes[(*axes)[i]] = cut.count;
    firsts.push_back(cut.start);
    isFixed &= cut.start.isConstant() && steps[i].isConstant();
  }
  const MetaTensor result = newTensor(op, sizes, input.dtype());
  if (isFixed)
    pickElements(op, input, result, [&](Ints& at) {
      for (size_t i = 0; i < firsts.size(); ++i)
        at[(*axes)[i]] = *firsts[i].constant() + at[(*axes)[i]] * *steps[i].constant();
    });
  op.returns(result);
}

Dims splitLengths(OpCall& op, SymInt size, int64_t count) {
  Dims lengths = integersOf(op, "split");
  if (!lengths.empty()) {
    op.require(std::ssize(lengths) == count, "there are {} lengths for {} outputs", lengths.size(), count);
    op.requireEqual(sum(lengths), size, "the sum of the lengths and the size");
    return lengths;
  }
  if (op.isNone("num_outputs")) {
    op.require(mod(size, count) == 0, "a size of {} cannot be split evenly into {}", size, count);
    return Dims(count, floorDiv(size, count));
  }
  op.require(op.integer("num_outputs") == count, "num_outputs is not the number of outputs");
  lengths = Dims(count, ceilDiv(size, count));
  lengths.back() = size - (count - 1) * lengths.front();
  op.require(lengths.back() >= 0, "a size of {} cannot be split into {}", size, count);
  return lengths;
}

void split(OpCall& op) {
  const MetaTensor& input = op.tensor(0);
  const int64_t axis = axisIn(op, op.integer("axis"), input.rank());
  op.require(op.integer("outputs") >= 1, "it has no output");
  Dims sizes = input.sizes();
  SymInt offset = 0;
  for (const SymInt length : splitLengths(op, input.size(axis), op.integer("outputs"))) {
    sizes[axis] = length;
    const MetaTensor part = newTensor(op, sizes, input.dtype());
    if (offset.isInline() && ((offset + length) <= input.size(axis)).isTrue())
      pickElements(op, input, part, [&](Ints& at) { at[axis] += offset.inlineValue(); });
    op.returns(part);
    offset += length;
  }
}

/// Any mode but `constant` reads what is left once negative pads have cut the input.
void requirePadSource(OpCall& op, std::string_view mode, SymInt size, SymInt before, SymInt after) {
  if (op.tensor(0).numel().isSameAs(0))
    return op.require(SymBool(mode != "wrap") & ((size >= 1) | (before + after <= 0)), "there is nothing to pad with");
  const SymInt left = size + min(before, SymInt(0)) + min(after, SymInt(0));
  const SymBool addsNothing = (before <= 0) & (after <= 0);
  if (mode != "reflect") return op.require(addsNothing | (left >= 1), "there is nothing to pad with");
  op.require(addsNothing | (left >= 2), "reflecting needs a size of at least 2, not {}", left);
  op.require(addsNothing | ((before < left) & (after < left)), "a size of {} cannot be reflected by {} and {}", left,
             before, after);
}

void pad(OpCall& op) {
  const MetaTensor& input = op.tensor(0);
  const std::string_view mode = op.string("mode");
  op.require(llvm::is_contained(std::initializer_list<std::string_view>{"constant", "reflect", "edge", "wrap"}, mode),
             "'{}' is no mode", mode);
  const std::optional<Ints> axes = listedAxes(op, input.rank());
  if (!axes) return op.returns(newTensor(op, dataSizes(op, input.rank(), "a padded size"), input.dtype()));
  const Dims pads = integersOf(op, "pads", 2 * std::ssize(*axes));
  Dims sizes = input.sizes();
  for (size_t i = 0; i < axes->size(); ++i) {
    SymInt& size = sizes[(*axes)[i]];
    if (mode != "constant") requirePadSource(op, mode, size, pads[i], pads[i + axes->size()]);
    size += pads[i] + pads[i + axes->size()];
  }
  const MetaTensor result = newTensor(op, sizes, input.dtype());
  const MetaTensor* filler = op.optionalTensor("constant_value");
  const bool hasFiller = filler ? filler->numel().isSameAs(1) && knownElements(*filler) : op.isNone("value");
  if (mode == "constant" && input.rank() == 1 && axes->size() == 1 && knownElements(input) && pads[0].isInline() &&
      hasFiller)
    fillElements(op, result, [&](const Ints& at) -> SymScalar {
      const int64_t index = at[0] - pads[0].inlineValue();
      if (index >= 0 && index < input.size(0).inlineValue()) return elementAt(input, {index});
      return filler ? storedElements(*filler)[0] : SymInt(0);
    });
  op.returns(result);
}

void centerCropPad(OpCall& op) {
  Dims sizes = op.tensor(0).sizes();
  const Ints axes = *listedAxes(op, std::ssize(sizes));
  const Dims wanted = integersOf(op, "shape", std::ssize(axes));
  for (size_t i = 0; i < axes.size(); ++i) sizes[axes[i]] = wanted[i];
  op.returns(newTensor(op, sizes, op.tensor(0).dtype()));
}

}  // namespace

void registerSliceRules(RuleTable& rules) {
  rules.add("onnx.Slice.1", "(Tensor data, *, int[] starts, int[] ends, int[]? axes=None) -> Tensor", slice)
      .traffic(gatheredBytes);
  rules
      .add("onnx.Slice.10",
           "(Tensor data, Tensor starts, Tensor ends, Tensor? axes=None, Tensor? steps=None) -> Tensor", slice)
      .traffic(gatheredBytes);
  rules.add("onnx.Split.2", "(Tensor input, *, int axis=0, int[]? split=None, int outputs) -> Tensor[]", split);
  rules.add("onnx.Split.13",
            "(Tensor input, Tensor? split=None, *, int axis=0, int? num_outputs=None, int outputs) -> Tensor[]", split);
  rules.add("onnx.Pad.2", "(Tensor data, *, int[] pads, str mode=\"constant\", float value=0.0) -> Tensor", pad);
  rules.add("onnx.Pad.11",
            "(Tensor data, Tensor pads, Tensor? constant_value=None, Tensor? axes=None, *, str mode=\"constant\") -> "
            "Tensor",
            pad);
  rules.add("onnx.CenterCropPad.18", "(Tensor input_data, Tensor shape, *, int[]? axes=None) -> Tensor", centerCropPad);
  rules.add("onnx.Trilu.14", "(Tensor input, Tensor? k=None, *, int upper=1) -> Tensor", [](OpCall& op) {
    op.require(op.tensor(0).rank() >= 2, "it needs a matrix, not {}", op.tensor(0));
    likeInput(op);
  });
  rules.add("onnx.ReverseSequence.10",
            "(Tensor input, Tensor sequence_lens, *, int batch_axis=1, int time_axis=0) -> Tensor", [](OpCall& op) {
              const Ints axes = axesIn(op, {op.integer("batch_axis"), op.integer("time_axis")}, op.tensor(0).rank());
              op.requireEqual(op.tensor(1).sizes(), {op.tensor(0).size(axes[0])}, "the lengths' sizes and the batch");
              likeInput(op);
            });
}

}  // namespace metatrace::onnx
