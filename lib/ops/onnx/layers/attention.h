#pragma once

// What the standard attention and recurrent operators share with those of ONNX Runtime.

#include "flops.h"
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

/// Each of that many keys meets every element of the queries, and its value every element of the result.
inline SymInt attentionFlops(OpCall& op, SymInt queryElements, SymInt keys) {
  return 2 * keys * (queryElements + op.result().numel());
}
/// How many keys that optional input holds.
inline SymInt cachedKeys(OpCall& op, ArgKey cache) {
  if (!op.isNone("past_sequence_length")) op.unsupported("data says how much of its cache is filled");
  return op.isNone(cache) ? 0 : op.tensor(cache).size(-2);
}
inline constexpr std::string_view kKeysAreData = "data says which keys each query meets";
inline constexpr std::string_view kChunksAreOpen = "its products depend on how a kernel divides the sequence";

/// Reads `state_window`, `v_num_heads` and the like where the schema has them.
void linearAttention(OpCall& op);
void causalConvWithState(OpCall& op);

enum class RecurrentCell : uint8_t { Plain = 1, Gru = 3, Lstm = 4 };  // by its number of gates
/// Quantized weights have their last two dimensions swapped.
void recurrentLayer(OpCall& op, RecurrentCell cell, bool hasSwappedWeights = false);
inline SymInt recurrentFlops(OpCall& op) {
  return 2 * rowCount(op.tensor("X")) * (op.tensor("W").numel() + op.tensor("R").numel());
}
/// The attributes that every recurrent operator has.
inline constexpr std::string_view kRecurrentAttributes =
    "float[]? activation_alpha=None, float[]? activation_beta=None, str[]? activations=None, float? clip=None, "
    "str direction=\"forward\", int? hidden_size=None";

void registerRecurrentRules(RuleTable& rules);

}  // namespace metatrace::onnx
