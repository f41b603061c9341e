// Attention with as many key heads as query heads.

#include "onnx/microsoft/microsoft.h"
#include "unknown_count.h"

namespace metatrace::onnx::microsoft {
namespace {

/// How many keys there are once `added` join a cache, which `past_sequence_length` may say is only partly filled.
SymInt keysAfterAppending(OpCall& op, SymInt cacheLength, SymInt added, bool isPartlyFilled) {
  if (!isPartlyFilled) return cacheLength + added;
  if (op.isNone("past_sequence_length")) op.fail("a cache that is updated in place needs past_sequence_length");
  const SymInt past = integerOf(op, "past_sequence_length");
  op.require(past >= 0, "past_sequence_length is {}", past);
  op.require(past + added <= cacheLength, "{} keys do not fit a cache of {}", past + added, cacheLength);
  return past + added;
}

/// A mask of one dimension holds lengths and offsets. `isLenient` adds the forms that only `Attention` takes.
void requirePaddingMask(OpCall& op, std::string_view name, const Dims& scores, bool isLenient) {
  const MetaTensor* mask = operandNamed(op, name);
  if (!mask) return;
  const SymInt batch = scores[0];
  const Dims& sizes = mask->sizes();
  if (sizes.size() == 1) {
    const SymBool isOtherForm = (sizes[0] == 3 * batch + 2) | (SymBool(isLenient) & (sizes[0] == 2 * batch));
    op.require(unless(op, isOtherForm, sizes[0] == batch), "{} {} does not fit a batch of {}", name, sizes, batch);
  } else if (isLenient && sizes.size() == 2) {
    const SymBool isIgnored = (sizes[1] == 1) & ((sizes[0] == batch) | (sizes[0] == 1));
    op.require(unless(op, isIgnored, areEqual(sizes, {batch, scores[3]})), "{} {} does not fit the scores {}", name,
               sizes, scores);
  } else if (isLenient && sizes.size() == 4) {
    requireOperandSizes(op, name, {batch, 1, sizes[2], sizes[2]});
    op.require(sizes[2] >= scores[3], "{} {} is too small for {} keys", name, sizes, scores[3]);
  } else {
    requireOperandSizes(op, name, sizes.size() == 2 ? Dims{batch, scores[3]} : Dims{batch, scores[2], scores[3]});
  }
}

/// Checks the merged projection of queries, keys and values, and gives the size of a value head.
SymInt projectedHeadSize(OpCall& op, SymInt inputWidth, int64_t heads) {
  const MetaTensor& weights = op.tensor(1);
  requireRank(op, weights, 2, "the weights");
  op.requireEqual(inputWidth, weights.size(0), "the widths of the input and the weights");
  requireOperandSizes(op, "bias", {weights.size(1)});
  const Dims widths = op.symInts("qkv_hidden_sizes");
  if (widths.empty()) return sizePerHead(op, weights.size(1), 3 * SymInt(heads));
  if (widths.size() != 3) op.fail("qkv_hidden_sizes must have 3 entries, not {}", widths);
  op.requireEqual(sum(widths), weights.size(1), "the sum of qkv_hidden_sizes and the width of the weights");
  op.requireEqual(sizePerHead(op, widths[0], heads), sizePerHead(op, widths[1], heads),
                  "the head sizes of queries and keys");
  return sizePerHead(op, widths[2], heads);
}

void projectingAttention(OpCall& op) {
  const MetaTensor& x = operandOfRank(op, "input", 3);
  const int64_t heads = positiveAttribute(op, "num_heads");
  const SymInt headSize = projectedHeadSize(op, x.size(2), heads);
  const SymInt cached = op.isNone("past") ? 0 : operandOfRank(op, "past", 5).size(3);
  requireOperandSizes(op, "past", {2, x.size(0), heads, cached, headSize});
  if (const Dims widths = op.symInts("qkv_hidden_sizes"); !widths.empty() && !op.isNone("past"))
    op.requireEqual(widths[1], widths[2], "the widths of the keys and the values in one cache");
  const bool isShared = !op.isNone("past") && op.flag("past_present_share_buffer");
  const Dims scores = {x.size(0), heads, x.size(1), keysAfterAppending(op, cached, x.size(1), isShared)};
  requirePaddingMask(op, "mask_index", scores, /*isLenient=*/true);
  requireAttentionBias(op, scores);
  const bool isQuantized = !op.isNone("input_scale");
  if (isQuantized) op.require(x.size(0) > 0, "the batch is empty");  // the runtime crashes
  const DType dtype = isQuantized ? op.tensor("bias").dtype() : x.dtype();
  op.returns(newTensor(op, {x.size(0), x.size(1), heads * headSize}, dtype),
             newTensor(op, {2, x.size(0), heads, isShared ? cached : scores[3], headSize}, dtype));
}

struct ProjectedHeads {
  SymInt keys;
  SymInt keySize;
  SymInt valueSize;
};

/// The ranks of `query` and `key` tell how queries, keys and values are laid out.
ProjectedHeads projectedHeadsOf(OpCall& op, int64_t heads, bool isDecoder) {
  const MetaTensor& query = operandOfRank(op, "query", op.isNone("key") && !isDecoder ? 5 : 3);
  const SymInt batch = query.size(0);
  if (query.rank() == 5) {
    requireOperandSizes(op, "query", {batch, query.size(1), heads, 3, query.size(4)});
    return {query.size(1), query.size(4), query.size(4)};
  }
  const SymInt size = sizePerHead(op, query.size(2), op.isNone("key") ? 3 * SymInt(heads) : heads);
  if (op.isNone("key")) return {query.size(1), size, size};
  const MetaTensor& key = op.tensor("key");
  if (key.rank() == 5) {
    requireOperandSizes(op, "key", {batch, key.size(1), heads, 2, size});
    return {key.size(1), size, size};
  }
  const MetaTensor& value = operandOfRank(op, "value", key.rank() == 4 ? 4 : 3);
  const SymInt keys = value.size(-2);
  if (key.rank() == 4) {
    for (const char* name : {"key", "value"}) requireOperandSizes(op, name, {batch, heads, keys, size});
    return {keys, size, size};
  }
  requireOperandSizes(op, "key", {batch, keys, query.size(2)});
  requireOperandSizes(op, "value", {batch, keys, value.size(2)});
  return {keys, size, sizePerHead(op, value.size(2), heads)};
}

void multiHeadAttention(OpCall& op, bool isDecoder) {
  const int64_t heads = positiveAttribute(op, "num_heads");
  const auto [keys, keySize, valueSize] = projectedHeadsOf(op, heads, isDecoder);
  const MetaTensor& query = op.tensor("query");
  const SymInt batch = query.size(0);
  if (isDecoder) op.require(query.size(1) == 1, "it decodes one token, not {}", query.size(1));
  requireOperandSizes(op, "bias", {heads * (2 * keySize + valueSize)});
  const SymInt cached = pastCacheLength(op, batch, heads, keySize, keySize);
  const bool isShared = !op.isNone("past_key") && (isDecoder || !op.isNone("past_sequence_length"));
  const Dims scores = {batch, heads, query.size(1), keysAfterAppending(op, cached, keys, isShared)};
  requirePaddingMask(op, "key_padding_mask", scores, /*isLenient=*/false);
  if (!isDecoder) requireAttentionBias(op, scores);

  const SymInt kept = isShared ? cached : scores[3];
  const Dims results[] = {{batch, query.size(1), heads * valueSize},
                          {batch, heads, kept, keySize},
                          {batch, heads, kept, valueSize},
                          scores};
  const int64_t outputs = op.integer("outputs");
  if (outputs > std::ssize(results)) op.fail("it has at most {} outputs, not {}", std::size(results), outputs);
  const int64_t written = isDecoder && !op.flag("output_qk") ? 3 : 4;
  for (int64_t i = 0; i < outputs; ++i)
    op.returns(i < written ? newTensor(op, results[i], query.dtype()) : MetaTensor());
}

void returnPackedTokens(OpCall& op, int64_t heads, SymInt valueSize) {
  const MetaTensor& offsets = operandOfRank(op, "token_offset", 2);
  requireOperandSizes(op, "cumulative_sequence_length", {offsets.size(0) + 1});
  requireAttentionBias(op, {offsets.size(0), heads, offsets.size(1), offsets.size(1)});
  op.returns(newTensor(op, {op.tensor(0).size(0), heads * valueSize}, op.tensor(0).dtype()));
}

void packedAttention(OpCall& op) {
  const int64_t heads = positiveAttribute(op, "num_heads");
  returnPackedTokens(op, heads, projectedHeadSize(op, operandOfRank(op, "input", 2).size(1), heads));
}

void packedMultiHeadAttention(OpCall& op) {
  const int64_t heads = positiveAttribute(op, "num_heads");
  const MetaTensor& query = operandOfRank(op, "query", op.isNone("key") ? 4 : 2);
  if (op.isNone("key")) {
    requireOperandSizes(op, "query", {query.size(0), heads, 3, query.size(3)});
    return returnPackedTokens(op, heads, query.size(3));
  }
  const SymInt valueWidth = operandOfRank(op, "value", 2).size(1);
  requireOperandSizes(op, "key", query.sizes());
  requireOperandSizes(op, "value", {query.size(0), valueWidth});
  returnPackedTokens(op, heads, sizePerHead(op, valueWidth, heads));
}

void removePadding(OpCall& op) {
  const MetaTensor& x = operandOfRank(op, "input", 3);
  requireOperandSizes(op, "sequence_token_count", {x.size(0)});
  const SymInt tokens = dataSize(op, "the number of tokens that are not padding", x.size(0) * x.size(1));
  op.returns(newTensor(op, {tokens, x.size(2)}, x.dtype()), newTensor(op, {x.size(0), x.size(1)}, DType::Int32),
             newTensor(op, {x.size(0) + 1}, DType::Int32), newTensor(op, {1}, DType::Int32));
}

void restorePadding(OpCall& op) {
  const MetaTensor& x = operandOfRank(op, "input", 2);
  const MetaTensor& offsets = operandOfRank(op, "token_offset", 2);
  op.returns(newTensor(op, {offsets.size(0), offsets.size(1), x.size(1)}, x.dtype()));
}

/// Without `key`, the first input holds the queries, the keys and the values.
SymInt multiHeadFlops(OpCall& op) {
  const MetaTensor& query = op.tensor("query");
  const SymInt cached = cachedKeys(op, "past_key");
  if (op.isNone("key")) return attentionFlops(op, op.result().numel(), query.size(1) + cached);
  const MetaTensor& key = op.tensor("key");
  return attentionFlops(op, query.numel(), key.size(key.rank() == 4 ? 2 : 1) + cached);
}

/// One weight projects the input to queries, keys and values.
SymInt projectingFlops(OpCall& op) {
  const MetaTensor& weight = op.tensor(1);
  const SymInt rows = rowCount(op.tensor(0));
  const SymInt queryWidth = floorDiv(weight.size(1) - op.result().size(-1), 2);
  return 2 * rows * weight.numel() +
         attentionFlops(op, rows * queryWidth, op.tensor(0).size(1) + cachedKeys(op, "past"));
}

}  // namespace

void registerMultiHeadRules(RuleTable& rules) {
  const std::string common = "*, int num_heads, float? scale=None, float? mask_filter_value=None";
  const std::string projecting = common + ", int do_rotary=0, int past_present_share_buffer=0, int unidirectional=0";
  addRule(rules, "Attention",
          "(Tensor input, Tensor weights, Tensor? bias=None, Tensor? mask_index=None, Tensor? past=None, "
          "Tensor? attention_bias=None, Tensor? past_sequence_length=None, " +
              projecting + ", int[]? qkv_hidden_sizes=None, int? rotary_embedding_dim=None) -> (Tensor, Tensor)",
          projectingAttention)
      .cost(projectingFlops);
  addRule(rules, "QAttention",
          "(Tensor input, Tensor weight, Tensor bias, Tensor input_scale, Tensor weight_scale, "
          "Tensor? mask_index=None, Tensor? input_zero_point=None, Tensor? weight_zero_point=None, "
          "Tensor? past=None, " +
              projecting + ") -> (Tensor, Tensor)",
          projectingAttention)
      .cost(projectingFlops);
  addRule(rules, "MultiHeadAttention",
          "(Tensor query, Tensor? key=None, Tensor? value=None, Tensor? bias=None, "
          "Tensor? key_padding_mask=None, Tensor? attention_bias=None, Tensor? past_key=None, "
          "Tensor? past_value=None, Tensor? past_sequence_length=None, Tensor? cache_indirection=None, " +
              common + ", int unidirectional=0, int outputs) -> Tensor[]",
          [](OpCall& op) { multiHeadAttention(op, /*isDecoder=*/false); })
      .cost(multiHeadFlops);
  addRule(rules, "DecoderMaskedMultiHeadAttention",
          "(Tensor query, Tensor? key=None, Tensor? value=None, Tensor? mask_index=None, "
          "Tensor? attention_bias=None, Tensor? past_key=None, Tensor? past_value=None, "
          "Tensor? past_sequence_length=None, Tensor? beam_width=None, Tensor? cache_indirection=None, "
          "Tensor? bias=None, " +
              common + ", int output_qk=0, int past_present_share_buffer=0, int outputs) -> Tensor[]",
          [](OpCall& op) { multiHeadAttention(op, /*isDecoder=*/true); })
      .cost(multiHeadFlops);

  const std::string packed =
      "Tensor token_offset, Tensor cumulative_sequence_length, Tensor? attention_bias=None, " + common;
  addRule(rules, "PackedAttention",
          "(Tensor input, Tensor weights, Tensor bias, " + packed + ", int[]? qkv_hidden_sizes=None) -> Tensor",
          packedAttention)
      .cost(notCounted(kKeysAreData));
  addRule(rules, "PackedMultiHeadAttention",
          "(Tensor query, Tensor? key, Tensor? value, Tensor? bias, " + packed + ") -> Tensor",
          packedMultiHeadAttention)
      .cost(notCounted(kKeysAreData));
  addRule(rules, "RemovePadding", "(Tensor input, Tensor sequence_token_count) -> (Tensor, Tensor, Tensor, Tensor)",
          removePadding);
  addRule(rules, "RestorePadding", "(Tensor input, Tensor token_offset) -> Tensor", restorePadding);
}

}  // namespace metatrace::onnx::microsoft
