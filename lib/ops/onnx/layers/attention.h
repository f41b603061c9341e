#pragma once

// What the standard attention and recurrent operators share with those of ONNX Runtime.

#include "onnx/values.h"

namespace metatrace::onnx {

/// Null if the input is left out, or the operator has none of that name.
const MetaTensor* operandNamed(OpCall& op, std::string_view name);
/// Fails unless the input is given and has that rank.
const MetaTensor& operandOfRank(OpCall& op, std::string_view name, int64_t rank);
/// These three accept an input that is left out.
void requireOperandSizes(OpCall& op, std::string_view name, const Dims& sizes);
void requireOperandCount(OpCall& op, std::string_view name, SymInt count);
/// Only where the least and the greatest element are known.
void requireOperandWithin(OpCall& op, std::string_view name, SymInt least, SymInt greatest);
void requireBothOrNeither(OpCall& op, std::string_view first, std::string_view second);

int64_t positiveAttribute(OpCall& op, std::string_view name);
/// Requires that the heads divide the width.
SymInt sizePerHead(OpCall& op, SymInt width, SymInt heads);

/// The inputs `past_key` and `past_value` are `[batch, heads, length, size]`. Gives that length, or 0 without them.
SymInt pastCacheLength(OpCall& op, SymInt batch, SymInt heads, SymInt keySize, SymInt valueSize);
/// Checks `cos_cache` and `sin_cache` as tables with one row for each position, and gives the former.
const MetaTensor& rotaryTable(OpCall& op);

/// Reads `state_window`, `v_num_heads` and the like where the schema has them.
void linearAttention(OpCall& op);
void causalConvWithState(OpCall& op);

enum class RecurrentCell : uint8_t { Plain = 1, Gru = 3, Lstm = 4 };  // by its number of gates
/// Quantized weights have their last two dimensions swapped.
void recurrentLayer(OpCall& op, RecurrentCell cell, bool hasSwappedWeights = false);
/// The attributes that every recurrent operator has.
inline constexpr std::string_view kRecurrentAttributes =
    "float[]? activation_alpha=None, float[]? activation_beta=None, str[]? activations=None, float? clip=None, "
    "str direction=\"forward\", int? hidden_size=None";

void registerRecurrentRules(RuleTable& rules);

}  // namespace metatrace::onnx
