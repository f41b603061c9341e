// `quantized_decomposed`, the operators of export-based quantisation. They work on ordinary tensors, and eager composes
// them from pointwise steps, whose layouts they have.

#include "aten/eager.h"
#include "aten/quantized/quantized.h"
#include "aten/reduction/reduction.h"
#include "aten/views.h"

namespace metatrace::aten {
namespace {

Range representable(OpCall& op, DType dtype) {
  switch (dtype) {
  case DType::UInt8: return {0, UINT8_MAX};
  case DType::Int8: return {INT8_MIN, INT8_MAX};
  case DType::UInt16: return {0, UINT16_MAX};
  case DType::Int16: return {INT16_MIN, INT16_MAX};
  case DType::Int32: return {INT32_MIN, INT32_MAX};
  case DType::Float8E5M2: return {-57344, 57344};
  case DType::Float8E4M3FN: return {-448, 448};
  default: op.fail("nothing is quantised to {}", dtype);
  }
}

/// The parameter `dtype`, which must hold the bounds that are given as numbers.
DType boundedType(OpCall& op) {
  const DType dtype = op.arg("dtype").dtype();
  const Range range = representable(op, dtype);
  if (op.arg("quant_min").isNumber())
    op.require((op.symInt("quant_min") >= range.min.value_or(0)) & (op.symInt("quant_max") <= range.max.value_or(0)),
               "the bounds {} and {} do not fit {}", op.symInt("quant_min"), op.symInt("quant_max"), dtype);
  return dtype;
}

MetaTensor floatInput(OpCall& op) {
  const MetaTensor input = resolved(op, op.tensor("input"));
  const DType dtype = input.dtype();
  op.require(dtype == DType::Float32 || dtype == DType::Float16 || dtype == DType::BFloat16,
             "the input must be float32, float16 or bfloat16, not {}", dtype);
  return toDType(op, input, DType::Float32);
}

MetaTensor quantizedInput(OpCall& op) {
  const MetaTensor& input = op.tensor("input");
  op.require(input.dtype() == op.arg("dtype").dtype(), "the input is {}, not {}", input.dtype(),
             op.arg("dtype").dtype());
  representable(op, input.dtype());
  return input;
}

/// `round(input / scales + zeros)`, clamped.
MetaTensor quantized(OpCall& op, const MetaTensor& input, const Operand& scales, const Operand& zeros) {
  MetaTensor shifted = eager::add(op, eager::mul(op, input, eager::div(op, 1.0, scales)), zeros);
  op.require(!isComplex(shifted.dtype()), "{} values cannot be rounded", shifted.dtype());
  return shifted;
}

/// `(input - zeros) * scales`.
MetaTensor dequantized(OpCall& op, const MetaTensor& input, const Operand& scales, const Operand& zeros) {
  return eager::mul(op, eager::sub(op, input, zeros), scales);
}

/// The overloads that take tensors read each as a number.
void requireNumbers(OpCall& op) {
  for (const ArgKey key : std::initializer_list<ArgKey>{"scale", "zero_point", "quant_min", "quant_max"})
    if (op.arg(key).isTensor()) op.require(op.tensor(key).numel() == 1, "{} must have one element", op.tensor(key));
}

void quantizePerTensor(OpCall& op) {
  requireNumbers(op);
  op.returns(toDType(op, quantized(op, floatInput(op), 1.0, 1.0), boundedType(op)));
}

void dequantizePerTensor(OpCall& op) {
  requireNumbers(op);
  const MetaTensor input = toDType(op, quantizedInput(op), op.optionalDType("out_dtype").value_or(DType::Float32));
  // A number of the kind that the parameter holds.
  auto number = [&](ArgKey key) {
    const DType dtype = op.arg(key).elementType();
    if (isInexact(dtype)) return isComplex(dtype) ? Operand(Complex{1, 0}) : Operand(1.0);
    return dtype == DType::Bool ? Operand(true) : Operand(1);
  };
  op.returns(dequantized(op, input, op.arg("scale").isTensor() ? number("scale") : 1.0, number("zero_point")));
}

using Conversion = MetaTensor (*)(OpCall&, const MetaTensor&, const Operand&, const Operand&);

/// Eager swaps the channels to the front and back again.
MetaTensor perChannel(OpCall& op, const MetaTensor& input, Conversion convert) {
  const int64_t axis = op.integer("axis");
  op.require(input.rank() > 0 && op.tensor("scales").rank() > 0, "the input and the scales need a dimension");
  Dims sizes(input.rank(), 1);
  sizes[0] = op.tensor("scales").size(0);
  const MetaTensor channels = transpose(op, input, 0, axis);
  const MetaTensor scales = view(op, op.tensor("scales"), sizes);
  if (op.isNone("zero_points")) return transpose(op, eager::mul(op, channels, scales), 0, axis);
  return transpose(op, convert(op, channels, scales, view(op, op.tensor("zero_points"), sizes)), 0, axis);
}

void quantizePerChannel(OpCall& op) {
  op.returns(withoutBase(toDType(op, perChannel(op, floatInput(op), quantized), boundedType(op))));
}

void dequantizePerChannel(OpCall& op) {
  boundedType(op);
  const DType dtype = op.optionalDType("out_dtype").value_or(DType::Float32);
  op.returns(withoutBase(toDType(op, perChannel(op, quantizedInput(op), dequantized), dtype)));
}

void fakeQuantizePerChannel(OpCall& op) {
  const MetaTensor& input = op.tensor("input");
  const int64_t axis = op.integer("axis");
  op.require(input.dtype() == DType::Float32, "the input must be float32, not {}", input.dtype());
  op.require(axis < input.rank(), "{} has no dimension {}", input, axis);
  if (axis < 0 || op.tensor("scales").rank() != 1 || op.tensor("zero_points").rank() != 1)
    op.unsupported("its scales are not a vector along a dimension");
  auto alongAxis = [&](ArgKey key) {
    Dims sizes(input.rank(), 1);
    sizes[axis] = op.tensor(key).size(0);
    return op.newContiguous(sizes, DType::Float32);
  };
  op.returns(quantized(op, input, alongAxis("scales"), alongAxis("zero_points")));
}

void quantizePerToken(OpCall& op) {
  const MetaTensor& input = op.tensor("input");
  const SymInt tokens = product(std::span<const SymInt>(input.sizes()).first(std::max<int64_t>(input.rank() - 1, 0)));
  op.requireEqual(op.tensor("scales").numel(), tokens, "the numbers of scales and tokens");
  op.requireEqual(op.tensor("zero_points").numel(), tokens, "the numbers of zero points and tokens");
  op.returns(toDType(op, quantized(op, input, op.tensor("scales"), op.tensor("zero_points")), boundedType(op)));
}

void dequantizePerToken(OpCall& op) {
  const MetaTensor result = dequantized(op, op.tensor("input"), op.tensor("scales"), op.tensor("zero_points"));
  op.returns(toDType(op, result, op.arg("output_dtype").dtype()));
}

/// Each run of `group_size` elements in a row has its own scale.
void perGroup(OpCall& op, Conversion convert, DType dtype) {
  const MetaTensor& input = op.tensor("input");
  const MetaTensor& scales = op.tensor("scales");
  op.require(input.rank() == 2, "{} must have rank 2", input);
  SymInt width = op.symInt("group_size");
  op.require(width > 1, "a group needs more than {} elements", width);
  if (!op.proves(width <= input.size(1)))
    width = select((width > input.size(1)) & (scales.size(-1) == 1), input.size(1), width);
  op.require(width != 0, "the rows are empty");
  op.require(mod(input.size(1), width) == 0, "rows of {} cannot be cut into groups of {}", input.size(1), width);
  auto column = [&](const MetaTensor& tensor) { return reshape(op, tensor, {tensor.numel(), 1}); };
  const MetaTensor zeros =
      op.isNone("zero_points") ? op.newContiguous({}, DType::Int32) : column(op.tensor("zero_points"));
  const MetaTensor groups = reshape(op, input, {input.size(0) * floorDiv(input.size(1), width), width});
  op.returns(withoutBase(toDType(op, reshape(op, convert(op, groups, column(scales), zeros), input.sizes()), dtype)));
}

void chooseForTensor(OpCall& op) {
  op.require(floatInput(op).numel() != 0, "an empty tensor has no range");
  representable(op, op.arg("dtype").dtype());
  const SymInt low = op.symInt("quant_min");
  const SymInt high = op.symInt("quant_max");
  op.require((low <= 0) & (high >= 0) & (low < high), "the bounds {} and {} must differ and enclose 0", low, high);
  op.returns(op.newContiguous({1}, DType::Float64), op.newContiguous({1}, DType::Int64));
}

Dims oneForEachToken(OpCall& op) {
  const MetaTensor& input = op.tensor("input");
  const DimSet last = DimSet::of(op, {-1}, input.rank());
  requireElementsAlong(op, input, last);
  return reducedSizes(input.sizes(), last, true);
}

void chooseForTokens(OpCall& op) {
  op.require(op.arg("dtype").dtype() == DType::Int8, "tokens are quantised only to int8");
  const DType real = toReal(op.tensor("input").dtype());
  op.require(real != DType::Bool, "bool has no magnitude");
  const DType dtype = real == DType::Float16 ? DType::Float32 : inexactType(real);
  const Dims sizes = oneForEachToken(op);
  op.returns(op.newContiguous(sizes, dtype), op.newContiguous(sizes, dtype));
}

void chooseAsymmetricForTokens(OpCall& op) {
  const MetaTensor& input = op.tensor("input");
  op.require(input.dtype() != DType::Bool && !isComplex(input.dtype()), "{} values have no range", input.dtype());
  const Dims sizes = oneForEachToken(op);
  op.returns(op.newContiguous(sizes, DType::Float64), op.newContiguous(sizes, DType::Int64));
}

}  // namespace

void registerDecomposedQuantizationRules(RuleTable& rules) {
  auto add = [&](const std::string& name, const std::string& parameters, RuleFunction function,
                 std::string_view results = "Tensor") {
    return rules.add("quantized_decomposed." + name, fmt::format("(Tensor input, {}) -> {}", parameters, results),
                     std::move(function));
  };
  const std::string bounds = "int quant_min, int quant_max, ScalarType dtype";
  const std::string outType = ", *, ScalarType? out_dtype=None";
  const std::pair<std::string, std::string> overloads[] = {
      {"default", "float scale, int zero_point, " + bounds},
      {"tensor", "Tensor scale, Tensor zero_point, " + bounds},
      {"tensor2", "Tensor scale, Tensor zero_point, Tensor quant_min, Tensor quant_max, ScalarType dtype"},
  };
  for (const auto& [overload, parameters] : overloads) {
    add("quantize_per_tensor." + overload, parameters, quantizePerTensor);
    add("dequantize_per_tensor." + overload, parameters + outType, dequantizePerTensor);
  }

  const std::string both = "Tensor scales, Tensor zero_points, ";
  const std::string optional = "Tensor scales, Tensor? zero_points, ";
  add("quantize_per_channel.default", both + "int axis, " + bounds, quantizePerChannel);
  add("dequantize_per_channel.default", optional + "int axis, " + bounds + outType, dequantizePerChannel);
  add("fake_quant_per_channel.default", both + "int axis, int quant_min, int quant_max", fakeQuantizePerChannel);
  add("quantize_per_token.default", both + bounds, quantizePerToken);
  add("dequantize_per_token.default", both + bounds + ", ScalarType output_dtype", dequantizePerToken);
  add("quantize_per_channel_group.default", both + bounds + ", int group_size",
      [](OpCall& op) { perGroup(op, quantized, op.arg("dtype").dtype()); });
  add("dequantize_per_channel_group.default", optional + bounds + ", int group_size, ScalarType output_dtype",
      [](OpCall& op) { perGroup(op, dequantized, op.arg("output_dtype").dtype()); });

  add("convert_element_type.no_fuse", "ScalarType dtype",
      [](OpCall& op) { op.returns(op.newLike(op.tensor(0), op.arg(1).dtype())); });

  constexpr std::string_view kPair = "(Tensor, Tensor)";
  for (const char* name : {"choose_qparams.tensor", "choose_qparams_symmetric.tensor"})
    add(name, "int quant_min, int quant_max, float eps, ScalarType dtype", chooseForTensor, kPair).nonDifferentiable();
  add("choose_qparams_per_token.default", "ScalarType dtype", chooseForTokens, kPair);
  for (const char* name :
       {"choose_qparams_per_token_asymmetric.default", "_choose_qparams_per_token_asymmetric_impl.default"})
    add(name, "ScalarType dtype", chooseAsymmetricForTokens, kPair);
}

}  // namespace metatrace::aten
