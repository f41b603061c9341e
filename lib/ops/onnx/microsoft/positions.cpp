// Rotary embeddings and relative position biases.

#include "onnx/microsoft/microsoft.h"

namespace metatrace::onnx::microsoft {
namespace {

void requireRotatableHeads(OpCall& op, const MetaTensor& x, SymInt pairs) {
  const int64_t rotated = op.integer("rotary_embedding_dim");
  if (x.rank() == 3 && rotated == 0 && !op.flag("num_heads")) {
    op.require(pairs > 0, "cos_cache is empty");
    op.require(mod(x.size(2), 2 * pairs) == 0, "a width of {} does not divide into heads of {}", x.size(2), 2 * pairs);
    return;
  }
  const SymInt size = x.rank() == 4 ? x.size(3) : sizePerHead(op, x.size(2), positiveAttribute(op, "num_heads"));
  op.require(rotated <= size, "rotary_embedding_dim is {}, but a head has only {} elements", rotated, size);
  op.require((pairs == floorDiv(size, 2)) | (SymBool(rotated > 0) & (pairs == rotated / 2)),
             "cos_cache is {} wide, for heads of size {}", pairs, size);
}

void rotaryEmbedding(OpCall& op) {
  const MetaTensor& x = operandOfRank(op, "input", op.tensor("input").rank() == 3 ? 3 : 4);
  const SymInt length = x.size(-2);
  const MetaTensor& table = rotaryTable(op);
  requireRotatableHeads(op, x, table.size(1));
  if (!op.flag("is_packed_batching"))
    op.require(length <= table.size(0), "the length is {}, but cos_cache has {} positions", length, table.size(0));
  const bool hasSections = !op.isNone("mrope_section");
  const bool isOffset = !hasSections && op.tensor("position_ids").rank() < 2;
  if (isOffset)
    requireOperandCount(op, "position_ids", 1);
  else
    requireOperandSizes(op, "position_ids", hasSections ? Dims{3, x.size(0), length} : Dims{x.size(0), length});
  requireOperandWithin(op, "position_ids", 0, table.size(0) - (isOffset ? length : 1));
  likeInput(op);
}

void gemmaRotaryEmbedding(OpCall& op) {
  const MetaTensor& q = operandOfRank(op, "q", 4);
  requireOperandSizes(op, "emb", {q.size(0), q.size(2), q.size(3)});
  for (const char* name : {"q_rot", "k", "k_rot"}) requireOperandSizes(op, name, q.sizes());
  op.returns(newSameSizes(op, q), newSameSizes(op, q));
}

void relativePositionBias(OpCall& op) {
  const MetaTensor& table = operandOfRank(op, "bias_table", 2);
  const SymInt queries = integerOf(op, "query_length");
  const SymInt length = op.requireEqual(queries, integerOf(op, "key_length"), "query_length and key_length");
  op.returns(newTensor(op, {1, table.size(1), length, length}, table.dtype()));
}

void gatedRelativePositionBias(OpCall& op) {
  const bool isPacked = !op.isNone("token_offset");
  const MetaTensor& query = operandOfRank(op, "query_layer", isPacked ? 2 : 3);
  const MetaTensor& tokens = isPacked ? operandOfRank(op, "token_offset", 2) : query;
  const int64_t heads = positiveAttribute(op, "num_heads");
  requireOperandSizes(op, "query_bias", {query.size(-1)});
  requireOperandSizes(op, "rel_pos", {1, heads, tokens.size(1), tokens.size(1)});
  op.returns(newTensor(op, {tokens.size(0), heads, tokens.size(1), tokens.size(1)}, query.dtype()));
}

/// Each head of each query is projected to its gates.
SymInt gatedBiasFlops(OpCall& op) { return 2 * op.tensor("query_layer").numel() * op.tensor("weight").size(-1); }

}  // namespace

void registerPositionRules(RuleTable& rules) {
  const std::string rotary =
      "(Tensor input, Tensor position_ids, Tensor cos_cache, Tensor sin_cache, *, int interleaved=0, "
      "int is_packed_batching=0, int num_heads=0, int rotary_embedding_dim=0, float? scale=None";
  addRule(rules, "RotaryEmbedding", rotary + ") -> Tensor", rotaryEmbedding);
  addRule(rules, "MRotaryEmbedding", rotary + ", int mrope_layout=0, int[] mrope_section) -> Tensor", rotaryEmbedding);
  addRule(rules, "GemmaRotaryEmbedding",
          "(Tensor emb, Tensor q, Tensor q_rot, Tensor k, Tensor k_rot) -> (Tensor, Tensor)", gemmaRotaryEmbedding);
  addRule(rules, "RelativePositionBias",
          "(Tensor bias_table, Tensor query_length, Tensor key_length, *, int is_bidirectional=0, "
          "int max_distance) -> Tensor",
          relativePositionBias);
  addRule(rules, "GatedRelativePositionBias",
          "(Tensor query_layer, Tensor query_bias, Tensor rel_pos, Tensor weight, Tensor bias, Tensor eco_a, "
          "Tensor? token_offset=None, *, int num_heads) -> Tensor",
          gatedRelativePositionBias)
      .cost(gatedBiasFlops);
}

}  // namespace metatrace::onnx::microsoft
