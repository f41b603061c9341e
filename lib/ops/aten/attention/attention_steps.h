#pragma once

// The calls that eager makes for scaled_dot_product_attention. The operands have been checked.

#include "aten/attention/kernel_choice.h"

namespace metatrace::aten {

/// For an empty operand: zeros that autograd connects to all three.
MetaTensor emptyAttentionSteps(OpCall& op, const Attention& call);
/// Prepares the operands and the mask for that kernel, and calls it.
MetaTensor attentionKernelSteps(OpCall& op, Attention call, AttentionKernel kernel);
/// `_scaled_dot_product_attention_math`, which returns the output and the weights.
void mathAttentionSteps(OpCall& op, const Attention& call);

}  // namespace metatrace::aten
