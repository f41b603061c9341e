#pragma once

// The operators of ONNX Runtime's own domain. Where its CPU has no kernel, a rule follows the operator's schema.

#include "onnx/layers/attention.h"

namespace metatrace::onnx::microsoft {

void registerMultiHeadRules(RuleTable& rules);
void registerGroupedQueryRules(RuleTable& rules);
void registerLinearAttentionRules(RuleTable& rules);
void registerPositionRules(RuleTable& rules);
void registerFusedRules(RuleTable& rules);
void registerNormRules(RuleTable& rules);
void registerQuantizedRules(RuleTable& rules);
void registerWeightOnlyRules(RuleTable& rules);

/// Each operator of the domain is at version 1.
RuleTable::Entry addRule(RuleTable& rules, std::string_view name, std::string_view schema, RuleFunction function);

/// The optional input `attention_bias` has the sizes of the scores, but may have 1 for the batch and the heads.
void requireAttentionBias(OpCall& op, const Dims& scores);

/// From `[batch, *spatial, channels]` to `[batch, channels, *spatial]`, and back.
Dims channelsFirst(OpCall& op, Dims sizes);
Dims channelsLast(Dims sizes);

inline constexpr std::string_view kWindowAttributes =
    "str auto_pad=\"NOTSET\", int[]? dilations=None, int[]? kernel_shape=None, int[]? pads=None, int[]? strides=None";

}  // namespace metatrace::onnx::microsoft
