// Layer and root-mean-square normalisation, over the last dimensions.

#include "aten/convolution/spatial.h"
#include "aten/eager.h"
#include "aten/elementwise.h"
#include "aten/normalization/cuda_memory.h"
#include "aten/normalization/normalization.h"
#include "aten/scratch.h"
#include "aten/views.h"

namespace metatrace::aten {
namespace {

/// Checks the `normalized_shape` argument against the input and the parameters, and returns it.
Dims normalizedShape(OpCall& op, const MetaTensor& input, const TensorList& parameters) {
  Dims shape = op.symInts("normalized_shape");
  op.require(!shape.empty(), "normalized_shape is empty");
  op.require(shape.size() <= input.sizes().size(), "the sizes {} do not end in {}", input.sizes(), shape);
  for (const MetaTensor* parameter : parameters)
    if (parameter) op.requireEqual(parameter->sizes(), shape, "a parameter's sizes and normalized_shape");
  op.requireEqual(lastSizes(input.sizes(), shape.size()), shape, "the input's last sizes and normalized_shape");
  return shape;
}

Dims statisticSizes(const MetaTensor& input, const Dims& shape) {
  return withLastSizes(input.sizes(), Dims(shape.size(), 1));
}

void layerNorm(OpCall& op) {
  const MetaTensor& input = op.tensor(0);
  const TensorList parameters{op.optionalTensor(2), op.optionalTensor(3)};
  normalizedShape(op, input, parameters);
  parameterType(op, input, parameters);
  requireOneDTypeOnCuda(op, input, parameters);
  op.returns(op.newContiguous(input.sizes(), input.dtype()));
}

void nativeLayerNorm(OpCall& op) {
  const MetaTensor& input = op.tensor(0);
  const TensorList parameters{op.optionalTensor(2), op.optionalTensor(3)};
  const Dims statistics = statisticSizes(input, normalizedShape(op, input, parameters));
  const DType shared = parameterType(op, input, parameters);
  requireOneDTypeOnCuda(op, input, parameters);
  const DType dtype = op.device().isCpu() ? shared : accumulationType(input.dtype());
  op.returns(op.newContiguous(input.sizes(), input.dtype()), op.newContiguous(statistics, dtype),
             op.newContiguous(statistics, dtype));
}

/// Returns the gradients of the input and of each parameter, as far as `output_mask` asks for them.
void returnGradients(OpCall& op, const TensorList& parameters) {
  const MetaTensor& input = op.tensor("input");
  const Dims shape = normalizedShape(op, input, parameters);
  requireGradient(op, op.tensor(0), input.sizes(), input.dtype());
  const auto mask = outputMask(op, parameters.size() + 1);
  for (const MetaTensor* operand : {&op.tensor(0), &input})
    if (mask[0]) needContiguousOnMeta(op, *operand);
  op.returns(mask[0] ? op.newContiguous(input.sizes(), input.dtype()) : MetaTensor());
  for (size_t i = 0; i < parameters.size(); ++i) {
    op.require(!mask[i + 1] || parameters[i] || !op.device().isCpu(), "an absent parameter has no gradient");
    op.returns(mask[i + 1] && parameters[i] ? op.newContiguous(shape, parameters[i]->dtype()) : MetaTensor());
  }
}

/// Eager's composite multiplies the input by its statistics and the weight. It then makes the product contiguous,
/// unless the input is channels-last.
Strides compositeRmsStrides(OpCall& op, const MetaTensor& input, const MetaTensor* weight, const Dims& statistics) {
  const DType dtype = accumulationType(input.dtype());
  const MetaTensor wide = toDType(op, input, dtype);
  const MetaTensor scale = op.newContiguous(statistics, dtype);
  MetaTensor product = elementwise(op, {&wide, &scale}, dtype);
  if (weight) product = elementwise(op, {&product, weight}, dtype);
  const SymBool isKept = isContiguous(product);
  if (op.proves(isKept) || suggestMemoryFormat(op.env(), input) != MemoryFormat::Contiguous)
    return {product.strides(), product.meta().hasExactUnitStrides};
  return {contiguousStrides(input.sizes()), !isKept};
}

/// Returns the sizes of the statistics.
Dims returnRmsNorm(OpCall& op, bool mayFuse) {
  const MetaTensor& input = op.tensor(0);
  const MetaTensor* weight = op.optionalTensor(2);
  Dims statistics = statisticSizes(input, normalizedShape(op, input, {weight}));
  op.require(isInexact(input.dtype()), "the input must be floating or complex, not {}", input.dtype());
  const bool isContiguous = input.hasCanonicalStrides() || (mayFuse && op.device().isCuda());
  op.returns(isContiguous
                 ? op.newContiguous(input.sizes(), input.dtype())
                 : op.newDense(input.sizes(), compositeRmsStrides(op, input, weight, statistics), input.dtype()));
  return statistics;
}

bool fusesRmsNorm(OpCall& op) {
  const MetaTensor& input = op.tensor(0);
  const MetaTensor* weight = op.optionalTensor(2);
  return op.device().isCuda() && isFloating(input.dtype()) && (!weight || weight->dtype() == input.dtype()) &&
         suggestMemoryFormat(op.env(), input) == MemoryFormat::Contiguous;
}

void rmsNorm(OpCall& op) { returnRmsNorm(op, fusesRmsNorm(op)); }

void fusedRmsNorm(OpCall& op) {
  const Dims statistics = returnRmsNorm(op, true);
  op.returns(op.newContiguous(statistics, accumulationType(op.tensor(0).dtype())));
}

void layerNormSteps(OpCall& op) {
  op.returns(op.call("aten.native_layer_norm.default", {op.arg(0), op.arg(1), op.arg(2), op.arg(3), op.arg("eps")}));
}

/// The output and the inverse root mean squares, computed in float32 where the input is narrower.
std::array<MetaTensor, 2> compositeRmsSteps(OpCall& op) {
  const MetaTensor& input = op.tensor(0);
  Ints dims;
  for (int64_t back = std::ssize(op.symInts("normalized_shape")); back > 0; --back) dims.push_back(-back);
  MetaTensor result = eager::to(op, input, accumulationType(input.dtype()));
  const MetaTensor scale =
      op.call("aten.rsqrt.default",
              {op.call("aten.add_.Scalar",
                       {op.call("aten.mean.dim", {op.call("aten.pow.Tensor_Scalar", {result, 2}), dims, true}),
                        op.isNone("eps") ? SymFloat(0.0) : op.symFloat("eps")})});
  result = op.isNone("weight") ? eager::mul(op, result, scale)
                               : eager::mul(op, eager::mul(op, result, scale), op.arg("weight"));
  result = eager::to(op, result, input.dtype());
  if (suggestMemoryFormat(op.env(), input) == MemoryFormat::Contiguous)
    result = op.call("aten.contiguous.default", {result});
  return {result, scale};
}

void rmsNormSteps(OpCall& op) {
  op.returns(fusesRmsNorm(op) ? op.call("aten._fused_rms_norm.default", {op.arg(0), op.arg(1), op.arg(2), op.arg(3)})
                              : compositeRmsSteps(op)[0]);
}

void fusedRmsNormSteps(OpCall& op) {
  if (op.device().isCuda()) return;
  const auto [result, scale] = compositeRmsSteps(op);
  op.returns(result, scale);
}

}  // namespace

void registerLayerNormRules(RuleTable& rules) {
  rules
      .add("aten.layer_norm.default",
           "(Tensor input, SymInt[] normalized_shape, Tensor? weight=None, Tensor? bias=None, float eps=1e-05, "
           "bool cudnn_enable=True) -> Tensor",
           layerNorm)
      .autocast(CastPolicy::None, CastPolicy::Float32)
      .steps(layerNormSteps);
  rules
      .add("aten.native_layer_norm.default",
           "(Tensor input, SymInt[] normalized_shape, Tensor? weight, Tensor? bias, float eps) -> "
           "(Tensor, Tensor, Tensor)",
           nativeLayerNorm)
      .autocast(CastPolicy::None, CastPolicy::Float32)
      .scratch(contiguousCopies({"input"}))
      .onCuda(cuda::copiesFirst({"input", "weight", "bias"}));
  rules
      .add("aten.native_layer_norm_backward.default",
           "(Tensor grad_out, Tensor input, SymInt[] normalized_shape, Tensor mean, Tensor rstd, Tensor? weight, "
           "Tensor? bias, bool[3] output_mask) -> (Tensor, Tensor, Tensor)",
           [](OpCall& op) {
             returnGradients(op, {op.optionalTensor("weight"), op.optionalTensor("bias")});
           })
      .scratch(contiguousCopies({"grad_out", "input"}))
      .onCuda(cuda::layerNormBackwardMemory);
  rules
      .add("aten.rms_norm.default",
           "(Tensor input, SymInt[] normalized_shape, Tensor? weight=None, float? eps=None) -> Tensor", rmsNorm)
      .autocast(CastPolicy::None, CastPolicy::Float32)
      .steps(rmsNormSteps);
  rules
      .add("aten._fused_rms_norm.default",
           "(Tensor input, int[] normalized_shape, Tensor? weight, float? eps) -> (Tensor, Tensor)", fusedRmsNorm)
      .scratch(contiguousCopies({"input"}))
      .steps(fusedRmsNormSteps)
      .onCuda(cuda::copiesFirst({"input", "weight"}));
  rules
      .add("aten._fused_rms_norm_backward.default",
           "(Tensor grad_out, Tensor input, int[] normalized_shape, Tensor rstd, Tensor? weight, bool[2] output_mask) "
           "-> (Tensor, Tensor)",
           [](OpCall& op) { returnGradients(op, {op.optionalTensor("weight")}); })
      .scratch(contiguousCopies({"grad_out", "input"}))
      .onCuda(cuda::layerNormBackwardMemory);
}

}  // namespace metatrace::aten
