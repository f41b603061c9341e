// Attention in which several query heads share one key head.

#include "onnx/microsoft/microsoft.h"
#include "unknown_count.h"

namespace metatrace::onnx::microsoft {
namespace {

struct GroupedHeads {
  int64_t queryHeads;
  int64_t keyHeads;
  SymInt size;
};

/// Without `key`, the last dimension of `query` holds the keys and the values too.
GroupedHeads groupedHeadsOf(OpCall& op, int64_t rank) {
  const MetaTensor& query = operandOfRank(op, "query", rank);
  const int64_t queryHeads = positiveAttribute(op, "num_heads");
  const int64_t keyHeads = positiveAttribute(op, "kv_num_heads");
  if (queryHeads % keyHeads != 0) op.fail("{} query heads cannot share {} key heads", queryHeads, keyHeads);
  const SymInt heads = op.isNone("key") ? queryHeads + 2 * SymInt(keyHeads) : queryHeads;
  return {queryHeads, keyHeads, sizePerHead(op, query.size(-1), heads)};
}

void requireKeysAndValues(OpCall& op, Dims tokens, const GroupedHeads& heads) {
  requireBothOrNeither(op, "key", "value");
  tokens.push_back(heads.keyHeads * heads.size);
  for (const char* name : {"key", "value"}) requireOperandSizes(op, name, tokens);
}

void requireRotaryCache(OpCall& op, SymInt total, SymInt headSize) {
  requireBothOrNeither(op, "cos_cache", "sin_cache");
  if (op.isNone("cos_cache")) return;
  op.require(mod(headSize, 16) == 0, "the size of a rotated head must be a multiple of 16, not {}", headSize);
  for (const char* name : {"cos_cache", "sin_cache"}) {
    const MetaTensor& table = operandOfRank(op, name, 2);
    op.require(total <= table.size(0), "the total length is {}, but {} has {} positions", total, name, table.size(0));
    op.require(2 * table.size(1) <= headSize, "{} is too wide for heads of size {}", name, headSize);
    op.require(mod(table.size(1), 8) == 0, "the width of {} must be a multiple of 8, not {}", name, table.size(1));
  }
}

/// Either the cache grows by the new keys, or it is a buffer that has room for all of them.
void requireGroupedLengths(OpCall& op, SymInt added, SymInt cached, SymInt total) {
  const SymInt batch = op.tensor("query").size(0);
  const SymInt length = op.tensor("query").size(1);
  op.require(batch > 0, "the batch is empty");
  op.require(length > 0, "the sequence is empty");
  op.require(total > 0, "total_sequence_length is {}", total);
  op.require(unless(op, added == 0, added == length), "{} queries come with {} keys", length, added);
  const bool isWindow = op.flag("sliding_window_cache");
  if (isWindow)
    op.require(cached >= positiveAttribute(op, "local_window_size"), "a cache of {} is smaller than the window",
               cached);
  else
    op.require(length <= total, "the sequence has {} tokens, but total_sequence_length is {}", length, total);
  if (!op.isNone("query_seqlens")) return;
  if (!isWindow)
    op.require((total == cached + added) | (total <= cached),
               "total_sequence_length is {}: neither {} + {}, nor within the cache", total, cached, added);
  op.require((batch == 1) | (length == 1) | (length == total), "a batch of {} cannot add {} tokens at once to a past",
             batch, length);
}

void groupQueryAttention(OpCall& op) {
  const GroupedHeads heads = groupedHeadsOf(op, 3);
  const MetaTensor& query = op.tensor("query");
  const SymInt batch = query.size(0);
  const SymInt length = query.size(1);
  op.require(mod(heads.size, 8) == 0, "the head size must be a multiple of 8, not {}", heads.size);
  const SymInt added = op.isNone("key") ? length : operandOfRank(op, "key", 3).size(1);
  requireKeysAndValues(op, {batch, added}, heads);
  const bool isQuantized = op.string("k_quant_type") != "NONE";
  if (isQuantized && op.isNone("past_key")) op.unsupported("only past_key tells the dtype of a quantized cache");
  const SymInt stored = isQuantized && op.integer("kv_cache_bit_width") == 4 ? floorDiv(heads.size, 2) : heads.size;
  const SymInt cached = pastCacheLength(op, batch, heads.keyHeads, stored, stored);
  const SymInt total = integerOf(op, "total_sequence_length");
  requireGroupedLengths(op, added, cached, total);
  requireOperandCount(op, "seqlens_k", batch);
  requireOperandCount(op, "query_seqlens", batch);
  requireOperandSizes(op, "head_sink", {heads.queryHeads});
  requireRotaryCache(op, total, heads.size);
  const Dims scores = {batch, heads.queryHeads, length, total};
  requireAttentionBias(op, scores);

  const Dims cache = {batch, heads.keyHeads, op.flag("sliding_window_cache") ? cached : max(cached, total), stored};
  const DType cacheType = op.isNone("past_key") ? query.dtype() : op.tensor("past_key").dtype();
  op.returns(newTensor(op, {batch, length, heads.queryHeads * heads.size}, query.dtype()),
             newTensor(op, cache, cacheType), newTensor(op, cache, cacheType),
             op.flag("qk_output") ? newTensor(op, scores, query.dtype()) : MetaTensor());
}

/// The runtime demands that the result be bound to the operand's buffer.
MetaTensor updatedCache(OpCall& op, std::string_view name) {
  const MetaTensor* cache = operandNamed(op, name);
  return cache ? reshaped(op, *cache, cache->sizes()) : MetaTensor();
}

void sparseAttention(OpCall& op) {
  const GroupedHeads heads = groupedHeadsOf(op, 3);
  const MetaTensor& query = op.tensor("query");
  requireKeysAndValues(op, {query.size(0), query.size(1)}, heads);
  const SymInt cached = pastCacheLength(op, query.size(0), heads.keyHeads, heads.size, heads.size);
  requireOperandWithin(op, "total_sequence_length", 0, cached);
  requireOperandSizes(op, "key_total_sequence_lengths", {query.size(0)});
  op.returns(newTensor(op, {query.size(0), query.size(1), heads.queryHeads * heads.size}, query.dtype()),
             updatedCache(op, "past_key"), updatedCache(op, "past_value"));
}

void pagedAttention(OpCall& op) {
  const GroupedHeads heads = groupedHeadsOf(op, 2);
  const MetaTensor& query = op.tensor("query");
  if (op.string("kv_cache_layout") != "LATENT") requireKeysAndValues(op, {query.size(0)}, heads);
  const SymInt batch = operandOfRank(op, "block_table", 2).size(0);
  requireOperandSizes(op, "cumulative_sequence_length", {batch + 1});
  requireOperandSizes(op, "past_seqlens", {batch});
  op.requireEqual(operandOfRank(op, "key_cache", 4).size(2), heads.keyHeads, "the heads of key_cache and kv_num_heads");
  const SymInt valueSize = op.flag("v_head_size") ? op.symInt("v_head_size") : heads.size;
  op.returns(newTensor(op, {query.size(0), heads.queryHeads * valueSize}, query.dtype()), updatedCache(op, "key_cache"),
             updatedCache(op, "value_cache"));
}

SymInt groupQueryFlops(OpCall& op) {
  const Elements total = storedElements(op.tensor("total_sequence_length"));
  if (total.empty()) op.unsupported("data says how much of its cache is filled");
  return attentionFlops(op, op.result().numel(), asInt(total[0]));
}

}  // namespace

void registerGroupedQueryRules(RuleTable& rules) {
  const std::string inputs = "(Tensor query, Tensor? key, Tensor? value, ";
  const std::string common =
      "*, int num_heads, int kv_num_heads, float? scale=None, int do_rotary=0, int rotary_interleaved=0, ";
  const std::string decoder = common + "float softcap=0.0, int local_window_size=-1, float? qk_norm_epsilon=None, "
                                       "str k_quant_type=\"NONE\", str v_quant_type=\"NONE\", ";
  addRule(rules, "GroupQueryAttention",
          inputs +
              "Tensor? past_key, Tensor? past_value, Tensor seqlens_k, Tensor total_sequence_length, "
              "Tensor? cos_cache=None, Tensor? sin_cache=None, Tensor? position_ids=None, "
              "Tensor? attention_bias=None, Tensor? head_sink=None, Tensor? k_scale=None, Tensor? v_scale=None, "
              "Tensor? q_norm_weight=None, Tensor? k_norm_weight=None, Tensor? query_seqlens=None, " +
              decoder +
              "int causal=1, int kv_cache_bit_width=0, int qk_output=0, int sliding_window_cache=0, "
              "int smooth_softmax=-1, float? k_norm_epsilon=None, "
              "float? q_norm_epsilon=None) -> (Tensor, Tensor, Tensor, Tensor)",
          groupQueryAttention)
      .cost(groupQueryFlops);
  addRule(rules, "SparseAttention",
          inputs +
              "Tensor past_key, Tensor past_value, Tensor block_row_indices, Tensor block_col_indices, "
              "Tensor total_sequence_length, Tensor key_total_sequence_lengths, Tensor? cos_cache=None, "
              "Tensor? sin_cache=None, " +
              common + "int sparse_block_size) -> (Tensor, Tensor, Tensor)",
          sparseAttention)
      .cost(notCounted(kKeysAreData));
  addRule(rules, "PagedAttention",
          inputs +
              "Tensor key_cache, Tensor? value_cache, Tensor cumulative_sequence_length, Tensor past_seqlens, "
              "Tensor block_table, Tensor? cos_cache=None, Tensor? sin_cache=None, Tensor? slot_mapping=None, "
              "Tensor? head_sink=None, Tensor? q_norm_weight=None, Tensor? k_norm_weight=None, "
              "Tensor? k_scale=None, Tensor? v_scale=None, Tensor? attention_metadata=None, " +
              decoder +
              "int is_causal=1, int rotary_offset=0, int v_head_size=0, str kv_cache_layout=\"SEPARATE\", "
              "str? k_cache_dtype=None, str? v_cache_dtype=None) -> (Tensor, Tensor, Tensor)",
          pagedAttention)
      .cost(notCounted(kKeysAreData));
}

}  // namespace metatrace::onnx::microsoft
