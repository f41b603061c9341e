#include "aten/normalization/normalization.h"

#include "aten/families.h"

namespace metatrace::aten {

DType accumulationType(DType dtype) {
  if (dtype == DType::Complex32 || dtype == DType::BComplex32) return DType::Complex64;
  return isReducedFloating(dtype) ? DType::Float32 : dtype;
}

DType parameterType(OpCall& op, const MetaTensor& input, const TensorList& parameters) {
  op.require(isFloating(input.dtype()), "the input must be floating, not {}", input.dtype());
  std::optional<DType> shared;
  for (const MetaTensor* parameter : parameters) {
    if (!parameter) continue;
    const DType dtype = parameter->dtype();
    if (!shared) shared = dtype;
    if (op.device().isMeta()) break;
    op.require(dtype == input.dtype() || dtype == accumulationType(input.dtype()),
               "an input of {} cannot take parameters of {}", input.dtype(), dtype);
    op.require(dtype == *shared || !op.device().isCpu(), "the parameters' dtypes differ: {} and {}", *shared, dtype);
  }
  return shared.value_or(input.dtype());
}

void requireOneDTypeOnCuda(OpCall& op, const MetaTensor& input, const TensorList& parameters) {
  if (!op.device().isCuda()) return;
  for (const MetaTensor* parameter : parameters)
    if (parameter && parameter->dtype() != input.dtype())
      op.require(input.numel() == 0, "on CUDA an input of {} cannot take parameters of {}", input.dtype(),
                 parameter->dtype());
}

void needContiguousOnMeta(OpCall& op, const MetaTensor& operand, MemoryFormat format) {
  if (op.device().isMeta() && !op.decideLayout(isContiguous(operand, format), "whether an operand is contiguous"))
    op.unsupported("on the meta device, its layout is known only for contiguous operands");
}

void registerNormalizationRules(RuleTable& rules) {
  registerBatchNormRules(rules);
  registerGroupNormRules(rules);
  registerLayerNormRules(rules);
  registerWeightNormRules(rules);
}

}  // namespace metatrace::aten
