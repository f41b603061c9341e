#pragma once

#include "metatrace/ops/op_call.h"

namespace metatrace::aten {

/// A new `[batch, heads, length, ...]` tensor that is stored as `[batch, length, heads, ...]`, as fused attention
/// kernels write theirs.
MetaTensor newLengthMajor(OpCall& op, const Dims& sizes, DType dtype);

/// For CUDA's kernels, which the meta device imitates.
void requireGpu(OpCall& op);

void registerAttentionKernelRules(RuleTable& rules);
void registerPackedSequenceRules(RuleTable& rules);
void registerRecurrentKernelRules(RuleTable& rules);
void registerRecurrentRules(RuleTable& rules);
void registerScaledDotProductRules(RuleTable& rules);
void registerTransformerRules(RuleTable& rules);
void registerVariableLengthRules(RuleTable& rules);

}  // namespace metatrace::aten
