#include "onnx/layers/attention.h"

#include "broadcast.h"
#include "onnx/families.h"

namespace metatrace::onnx {
namespace {

struct AttentionHeads {
  SymInt batch;
  SymInt count;
  SymInt length;
  SymInt size;
};

/// The input is `[batch, heads, length, size]` or `[batch, length, heads*size]`.
AttentionHeads attentionHeadsOf(OpCall& op, std::string_view name, std::string_view countAttribute) {
  const MetaTensor& x = operandOfRank(op, name, op.tensor("Q").rank() == 3 ? 3 : 4);
  if (x.rank() == 4) return {x.size(0), x.size(1), x.size(2), x.size(3)};
  const int64_t count = positiveAttribute(op, countAttribute);
  return {x.size(0), count, x.size(1), sizePerHead(op, x.size(2), count)};
}

/// The runtime's kernel is stricter than the standard, which it follows only where it has no kernel. From version 24
/// on, the standard pads a short mask.
enum class AttentionLaw : uint8_t { Kernel, Standard, PaddedMask };

/// For the versions that have a kernel. That has no padding of masks, which the standard's own cases use along with
/// `nonpad_kv_seqlen`, so those follow the standard.
AttentionLaw kernelLawOr(OpCall& op, AttentionLaw otherwise) {
  const DType dtype = op.tensor("Q").dtype();
  const bool hasKernel = dtype == DType::Float32 || dtype == DType::Float16;
  return hasKernel && (op.isNone("nonpad_kv_seqlen") || op.isNone("attn_mask")) ? AttentionLaw::Kernel : otherwise;
}

void checkAttentionMask(OpCall& op, const MetaTensor& mask, Dims scores, AttentionLaw law) {
  const int64_t leastRank = law == AttentionLaw::Kernel ? 2 : 1;
  if (mask.rank() < leastRank || mask.rank() > 4) op.fail("attn_mask must have {} to 4 dimensions", leastRank);
  if (law == AttentionLaw::Kernel) {
    op.requireEqual(mask.size(-2), scores[2], "the query lengths of attn_mask and Q");
    op.requireEqual(mask.size(-1), scores[3], "the length of attn_mask and that of all keys");
  } else if (law == AttentionLaw::PaddedMask) {
    scores[3] = mask.size(-1);
  }
  op.require(broadcastsTo(mask.sizes(), scores), "attn_mask {} does not broadcast to {}", mask.sizes(), scores);
}

void standardAttention(OpCall& op, AttentionLaw law) {
  const AttentionHeads q = attentionHeadsOf(op, "Q", "q_num_heads");
  const AttentionHeads k = attentionHeadsOf(op, "K", "kv_num_heads");
  const AttentionHeads v = attentionHeadsOf(op, "V", "kv_num_heads");
  const SymInt batch = op.requireEqual(op.requireEqual(q.batch, k.batch, "batch sizes"), v.batch, "batch sizes");
  op.requireEqual(q.size, k.size, "the head sizes of Q and K");
  op.requireEqual(k.count, v.count, "the numbers of heads of K and V");
  op.requireEqual(k.length, v.length, "the lengths of K and V");
  op.require(k.count > 0, "K has no heads");
  op.require(mod(q.count, k.count) == 0, "{} query heads cannot share {} key heads", q.count, k.count);
  requireSameDType(op, op.tensor("Q"), op.tensor("K"));

  const bool isFlat = op.tensor("Q").rank() == 3;
  const SymInt total = pastCacheLength(op, batch, k.count, k.size, v.size) + k.length;
  if (law == AttentionLaw::Kernel || isFlat)
    for (const SymInt size : {batch, q.count, q.length, k.length, q.size, v.size})
      op.require(size > 0, "Q, K and V must not be empty");
  op.require(total > 0, "there are no keys");
  const Dims scores = {batch, q.count, q.length, total};
  if (const MetaTensor* mask = op.optionalTensor("attn_mask")) checkAttentionMask(op, *mask, scores, law);
  requireOperandSizes(op, "nonpad_kv_seqlen", {batch});
  if (law == AttentionLaw::Kernel) requireOperandWithin(op, "nonpad_kv_seqlen", 0, total);

  const DType dtype = op.tensor("Q").dtype();
  op.returns(
      newTensor(op, isFlat ? Dims{batch, q.length, q.count * v.size} : Dims{batch, q.count, q.length, v.size}, dtype),
      newTensor(op, {batch, k.count, total, k.size}, dtype),
      newTensor(op, {batch, k.count, total, v.size}, op.tensor("V").dtype()), newTensor(op, scores, dtype));
}

void standardRotaryEmbedding(OpCall& op) {
  const MetaTensor& x = operandOfRank(op, "X", op.tensor("X").rank() == 3 ? 3 : 4);
  const SymInt length = x.size(-2);
  const SymInt headSize = x.rank() == 4 ? x.size(3) : sizePerHead(op, x.size(2), positiveAttribute(op, "num_heads"));
  const int64_t rotated = op.integer("rotary_embedding_dim");
  op.require(rotated <= headSize, "rotary_embedding_dim is {}, but a head has only {} elements", rotated, headSize);
  const SymInt pairs = floorDiv(rotated > 0 ? rotated : headSize, 2);
  if (op.isNone("position_ids")) {
    requireOperandSizes(op, "cos_cache", {x.size(0), length, pairs});
    requireOperandSizes(op, "sin_cache", {x.size(0), length, pairs});
  } else {
    const SymInt positions = rotaryTable(op).size(0);
    requireOperandSizes(op, "cos_cache", {positions, pairs});
    requireOperandSizes(op, "position_ids", {x.size(0), length});
    op.require(length <= positions, "the length is {}, but cos_cache has {} positions", length, positions);
    requireOperandWithin(op, "position_ids", 0, positions - 1);
  }
  likeInput(op);
}

void tensorScatter(OpCall& op) {
  const MetaTensor& cache = op.tensor("past_cache");
  const int64_t axis = axisIn(op, op.integer("axis"), cache.rank());
  if (axis == 0) op.fail("the axis must not be that of the batch");
  Dims sizes = cache.sizes();
  sizes[axis] = operandOfRank(op, "update", cache.rank()).size(axis);
  requireOperandSizes(op, "update", sizes);
  requireSameDType(op, cache, op.tensor("update"));
  op.require(sizes[axis] <= cache.size(axis), "{} entries do not fit a cache of {}", sizes[axis], cache.size(axis));
  requireOperandSizes(op, "write_indices", {cache.size(0)});
  if (op.string("mode") == "linear") requireOperandWithin(op, "write_indices", 0, cache.size(axis) - sizes[axis]);
  likeInput(op);
}

SymInt standardAttentionFlops(OpCall& op) {
  return attentionFlops(op, op.tensor("Q").numel(), op.tensor("K").size(-2) + cachedKeys(op, "past_key"));
}

}  // namespace

void registerAttentionRules(RuleTable& rules) {
  const std::string_view attention =
      "(Tensor Q, Tensor K, Tensor V, Tensor? attn_mask=None, Tensor? past_key=None, "
      "Tensor? past_value=None, Tensor? nonpad_kv_seqlen=None, *, int is_causal=0, int? kv_num_heads=None, "
      "int? q_num_heads=None, int qk_matmul_output_mode=0, float? scale=None, float softcap=0.0, "
      "int? softmax_precision=None, int left_window_size=-1, "
      "int right_window_size=-1) -> (Tensor, Tensor, Tensor, Tensor)";
  rules
      .add("onnx.Attention.23", attention,
           [](OpCall& op) { standardAttention(op, kernelLawOr(op, AttentionLaw::Standard)); })
      .cost(standardAttentionFlops);
  rules
      .add("onnx.Attention.24", attention,
           [](OpCall& op) { standardAttention(op, kernelLawOr(op, AttentionLaw::PaddedMask)); })
      .cost(standardAttentionFlops);
  rules.add("onnx.Attention.25", attention, [](OpCall& op) { standardAttention(op, AttentionLaw::PaddedMask); })
      .cost(standardAttentionFlops);
  rules.add("onnx.RotaryEmbedding.23",
            "(Tensor X, Tensor cos_cache, Tensor sin_cache, Tensor? position_ids=None, *, int interleaved=0, "
            "int? num_heads=None, int rotary_embedding_dim=0) -> Tensor",
            standardRotaryEmbedding);
  rules.add("onnx.TensorScatter.24",
            "(Tensor past_cache, Tensor update, Tensor? write_indices=None, *, int axis=-2, "
            "str mode=\"linear\") -> Tensor",
            tensorScatter);
  registerRecurrentRules(rules);
}

}  // namespace metatrace::onnx
