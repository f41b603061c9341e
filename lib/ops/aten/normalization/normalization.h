#pragma once

#include "metatrace/ops/op_call.h"

namespace metatrace::aten {

/// The dtype that kernels compute in: 32 bits for the narrower floating and complex types.
DType accumulationType(DType dtype);

/// The dtype that a normalisation's parameters share, or the input's if all are absent. It is the input's, or float32
/// for a 16-bit input. The meta device checks none of this.
DType parameterType(OpCall& op, const MetaTensor& input, const TensorList& parameters);

/// CUDA's layer and group norm read their parameters in the input's dtype, where the CPU's also take float32.
void requireOneDTypeOnCuda(OpCall& op, const MetaTensor& input, const TensorList& parameters);

/// For an operator that the meta device decomposes, so that an operand's strides may carry over to the result. There,
/// throws Unsupported unless the operand is contiguous in that format.
void needContiguousOnMeta(OpCall& op, const MetaTensor& operand, MemoryFormat format = MemoryFormat::Contiguous);

void registerBatchNormRules(RuleTable& rules);
void registerGroupNormRules(RuleTable& rules);
void registerLayerNormRules(RuleTable& rules);
void registerWeightNormRules(RuleTable& rules);

}  // namespace metatrace::aten
