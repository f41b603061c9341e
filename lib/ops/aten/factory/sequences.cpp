// Tensors whose elements follow from their positions: ranges, windows, the identity and the indices of triangles.

#include "aten/factory/cuda_memory.h"
#include "aten/factory/factory.h"
#include "aten/factory/options.h"
#include "aten/pointwise/dtype_checks.h"
#include "aten/releases.h"
#include "aten/views.h"
#include "metatrace/tensor/contents.h"
#include "traffic.h"

#include <cmath>

namespace metatrace::aten {
namespace {

/// A vector. An `out` tensor that already has as many elements keeps its sizes.
MetaTensor newSequence(OpCall& op, SymInt length, DType dtype) {
  const MetaTensor* out = op.optionalTensor("out");
  const bool keepsSizes =
      out && out->rank() != 1 && op.decide(out->numel() == length, "whether the out= tensor is resized");
  return op.newContiguous(keepsSizes ? out->sizes() : Dims{length}, dtype);
}

struct Progression {
  SymScalar start, end, step;

  bool isIntegral() const {
    return !std::holds_alternative<SymFloat>(start) && !std::holds_alternative<SymFloat>(end) &&
           !std::holds_alternative<SymFloat>(step);
  }
  /// `(end - start) / step`, rounded as eager's doubles are.
  SymFloat quotient() const { return (asFloat(end) - asFloat(start)) / asFloat(step); }
};

template <class Number>
void requireHeadsForEnd(OpCall& op, Number start, Number end, Number step) {
  op.require(step != Number(), "the step must not be 0");
  op.require(((step > Number()) & (end >= start)) | ((step < Number()) & (end <= start)),
             "a step of {} does not lead from {} to {}", step, start, end);
}

Progression readProgression(OpCall& op) {
  auto read = [&](ArgKey key, SymInt fallback) -> SymScalar {
    const Arg& given = op.arg(key);
    if (given.kind() != Arg::Kind::Complex) return given.isNone() ? fallback : given.scalar();
    requireRepresentable(op, given, DType::Float64);
    return SymFloat(given.complex().real);
  };
  const Progression range{read("start", 0), read("end", 0), read("step", 1)};
  if (range.isIntegral()) {
    requireHeadsForEnd(op, asInt(range.start), asInt(range.end), asInt(range.step));
    return range;
  }
  for (const SymScalar& bound : {range.start, range.end})
    op.require(std::isfinite(asFloat(bound).constant().value_or(0)), "the bounds must be finite");
  requireHeadsForEnd(op, asFloat(range.start), asFloat(range.end), asFloat(range.step));
  return range;
}

SymInt truncated(const SymScalar& value) {
  const auto* real = std::get_if<SymFloat>(&value);
  return real ? trunc(*real) : asInt(value);
}

MetaTensor arange(OpCall& op) {
  const Progression range = readProgression(op);
  const DType dtype = applyOptions(op, range.isIntegral() ? DType::Int64 : defaultFloat());
  op.require(dtype != DType::Bool, "there is no range of bool");
  const bool truncatesBounds = dtype == DType::Int64 && !isTorchSince({2, 14});
  if (!range.isIntegral() && !truncatesBounds) return newSequence(op, ceil(range.quotient()), dtype);

  const SymInt start = truncated(range.start);
  const SymInt step = truncated(range.step);
  op.require(step != 0, "the step must not be 0");
  MetaTensor result = newSequence(op, ceilDiv(truncated(range.end) - start, step), dtype);
  if (step.isSameAs(1) && result.rank() == 1) setFirstPosition(result, start);
  if (isInteger(dtype) && canHoldElements(result)) {
    std::vector<SymScalar> elements(result.numel().inlineValue());
    for (size_t i = 0; i < elements.size(); ++i) elements[i] = start + step * i;
    setElements(result, elements);
  }
  return result;
}

/// `torch.range`, which includes its end.
MetaTensor closedRange(OpCall& op) {
  const Progression range = readProgression(op);
  const DType dtype = applyOptions(op);
  op.require(dtype != DType::Bool, "there is no range of bool");
  if (isFloating(dtype) && !range.isIntegral()) return newSequence(op, trunc(range.quotient() + 1.0), dtype);
  const SymInt step = truncated(range.step);
  op.require(step != 0, "the step must not be 0");
  return newSequence(op, floorDiv(truncated(range.end) - truncated(range.start), step) + 1, dtype);
}

/// Serves `logspace` too.
MetaTensor linspace(OpCall& op) {
  bool hasComplexBound = false;
  for (const Arg& bound : {op.arg(0), op.arg(1)}) {
    op.require(!bound.isTensor() || bound.tensor().rank() == 0, "a bound must have no dimensions");
    hasComplexBound |= isComplex(bound.elementType());
  }
  op.setDevice({});
  const DType dtype = applyOptions(op, hasComplexBound ? toComplex(defaultFloat()) : defaultFloat());
  if (op.isNone("out")) op.require(!hasComplexBound || isComplex(dtype), "complex bounds do not fit in {}", dtype);
  const SymInt steps = op.symInt("steps");
  op.require(steps >= 0, "the number of steps {} is negative", steps);
  return newSequence(op, steps, dtype);
}

template <bool isOneSided>
MetaTensor frequencies(OpCall& op) {
  const DType dtype = applyOptions(op);
  requireKind(op, dtype, kFloating);
  const SymInt points = op.symInt("n");
  op.require(points >= 0, "the number of points {} is negative", points);
  return newSequence(op, isOneSided ? floorDiv(points, 2) + 1 : points, dtype);
}

MetaTensor positionsAlong(OpCall& op) { return op.newContiguous({op.tensor(0).size(op.integer(1))}, DType::Int64); }

MetaTensor eye(OpCall& op) {
  const DType dtype = applyOptions(op);
  return op.newContiguous({op.symInt("n"), op.optionalSymInt("m").value_or(op.symInt("n"))}, dtype);
}

MetaTensor window(OpCall& op) {
  const DType dtype = applyOptions(op);
  requireKind(op, dtype, kInexact);
  // A periodic window is the start of a symmetric one that is longer by a point.
  const SymInt length = op.symInt(0);
  const SymBool isCut = SymBool(op.isNone("periodic") || op.flag("periodic")) & (length > 1);
  return withSizes(op.newContiguous({length + select(isCut, 1, 0)}, dtype), {length});
}

/// How many positions (i, j) of a matrix have `j - i <= offset`. Row i holds `clamp(i + offset + 1, 0, columns)`.
SymInt lowerTriangleSize(SymInt rows, SymInt columns, SymInt offset) {
  auto sumUpTo = [&](SymInt last) {
    const SymInt rising = min(max(last, 0), columns);
    return floorDiv(rising * (rising + 1), 2) + max(last - columns, 0) * columns;
  };
  return sumUpTo(rows + offset) - sumUpTo(offset);
}

template <bool isLower>
MetaTensor triangleIndices(OpCall& op) {
  const DType dtype = applyOptions(op, DType::Int64);
  op.require(dtype == DType::Int64 || dtype == DType::Int32, "indices must be int32 or int64, not {}", dtype);
  const SymInt rows = op.symInt(0);
  const SymInt columns = op.symInt(1);
  op.require((rows >= 0) & (columns >= 0), "a matrix cannot have {} rows and {} columns", rows, columns);
  const SymInt count =
      isLower ? lowerTriangleSize(rows, columns, op.symInt(2)) : lowerTriangleSize(columns, rows, -op.symInt(2));
  op.env().assume(count >= 0, "a count of indices");
  return op.newContiguous({2, count}, dtype);
}

void registerSpacedRules(RuleTable& rules, const std::string& name, const std::string& last) {
  const struct {
    const char *overload, *out, *bounds;
  } overloads[] = {{".default", ".out", "Scalar start, Scalar end"},
                   {".Tensor_Tensor", ".Tensor_Tensor_out", "Tensor start, Tensor end"},
                   {".Tensor_Scalar", ".Tensor_Scalar_out", "Tensor start, Scalar end"},
                   {".Scalar_Tensor", ".Scalar_Tensor_out", "Scalar start, Tensor end"}};
  for (const auto& [overload, out, bounds] : overloads)
    Factory(rules, bounds + last, linspace).devices(DevicePolicy::Mixed).add(name + overload).addOut(name + out);
}

void registerWindowRules(RuleTable& rules) {
  const std::string periodic = "int window_length, bool periodic";
  const std::pair<std::string, int> temporaries[] = {
      {"bartlett", 0}, {"blackman", 4}, {"hamming", 0}, {"hann", 0}, {"kaiser", 1}};
  for (const auto& [name, count] : temporaries) {
    Factory(rules, "int window_length", window).onCuda(cuda::windowMemory(count)).add(name + "_window.default");
    Factory(rules, periodic, window).onCuda(cuda::windowMemory(count)).add(name + "_window.periodic");
  }
  Factory(rules, periodic + ", float alpha", window).add("hamming_window.periodic_alpha");
  Factory(rules, periodic + ", float alpha, float beta", window).add("hamming_window.periodic_alpha_beta");
  Factory(rules, periodic + ", float beta", window).onCuda(cuda::windowMemory(1)).add("kaiser_window.beta");
}

}  // namespace

void registerSequenceRules(RuleTable& rules) {
  constexpr const char* kStepped = "Scalar start, Scalar end, Scalar step=1";
  Factory(rules, "Scalar end", arange).add("arange.default").addOut("arange.out");
  Factory(rules, "Scalar start, Scalar end", arange).add("arange.start");
  Factory(rules, kStepped, arange).add("arange.start_step").addOut("arange.start_out");
  Factory(rules, "Scalar start, Scalar end", closedRange).add("range.default").addOut("range.out_");
  Factory(rules, kStepped, closedRange).add("range.step").addOut("range.out");
  registerSpacedRules(rules, "linspace", ", int steps");
  registerSpacedRules(rules, "logspace", ", int steps, float base=10.0");
  registerWindowRules(rules);
  Factory(rules, "int n, float d=1.0", frequencies<false>).add("fft_fftfreq.default").addOut("fft_fftfreq.out");
  Factory(rules, "int n, float d=1.0", frequencies<true>).add("fft_rfftfreq.default").addOut("fft_rfftfreq.out");
  rules.add("aten._dim_arange.default", "(Tensor like, int dim) -> Tensor", returning(positionsAlong)).traffic(noBytes);
  Factory(rules, "SymInt n", eye).add("eye.default").addOut("eye.out", {.allowsExpanded = true});
  Factory(rules, "SymInt n, SymInt m", eye).add("eye.m").addOut("eye.m_out", {.allowsExpanded = true});
  Factory(rules, "int row, int col, int offset=0", triangleIndices<true>).add("tril_indices.default", "long");
  Factory(rules, "int row, int col, int offset=0", triangleIndices<false>).add("triu_indices.default", "long");
}

}  // namespace metatrace::aten
