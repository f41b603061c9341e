// Normalization, fused with the sum or the look-up before it.

#include "broadcast.h"
#include "onnx/microsoft/microsoft.h"
#include "traffic.h"

#include <algorithm>

namespace metatrace::onnx::microsoft {
namespace {

MetaTensor rowStatistic(OpCall& op, Dims sizes, int64_t axis, DType dtype) {
  std::ranges::fill(sizes.begin() + axis, sizes.end(), 1);
  return newTensor(op, std::move(sizes), dtype);
}

void simplifiedLayerNorm(OpCall& op) {
  const MetaTensor& x = op.tensor("X");
  const MetaTensor& scale = op.tensor("scale");
  const int64_t axis = axisIn(op, op.integer("axis"), x.rank());
  for (const SymInt size : sizesBetween(x.sizes(), axis, x.rank()))
    op.require(size > 0, "there is nothing to normalize");
  op.require(broadcastsTo(scale.sizes(), x.sizes()), "scale {} does not broadcast to {}", scale.sizes(), x.sizes());
  op.returns(newSameSizes(op, x, scale.dtype()), rowStatistic(op, x.sizes(), axis, dtypeAttribute(op, "stash_type")));
}

void skipLayerNorm(OpCall& op) {
  const MetaTensor& x = operandOfRank(op, "input", op.tensor("input").rank() == 2 ? 2 : 3);
  const MetaTensor& skip = operandOfRank(op, "skip", op.tensor("skip").rank() == 2 ? 2 : x.rank());
  for (const int dim : {-2, -1}) op.requireEqual(x.size(dim), skip.size(dim), "the sizes of input and skip");
  op.require(x.size(-1) > 0, "there is nothing to normalize");
  // The runtime cycles through a batch of any size.
  if (skip.rank() == 3 && !op.proves(skip.size(0) == x.size(0)))
    op.require(unless(op, x.numel() == 0, skip.size(0) > 0), "skip is empty");
  for (const char* name : {"gamma", "beta", "bias"}) requireOperandSizes(op, name, {x.size(-1)});
  requireSameDType(op, x, skip);
  op.returns(newSameSizes(op, x), rowStatistic(op, x.sizes(), x.rank() - 1, DType::Float32),
             rowStatistic(op, x.sizes(), x.rank() - 1, DType::Float32), newSameSizes(op, x));
}

/// The tables are known by position, since the quantized operator names them differently.
void embedLayerNorm(OpCall& op) {
  const MetaTensor& ids = operandOfRank(op, "input_ids", 2);
  const MetaTensor& words = op.tensor(2);
  const MetaTensor& positions = op.tensor(3);
  for (const MetaTensor* table : {&words, &positions, op.optionalTensor(4)}) {
    if (!table) continue;
    requireRank(op, *table, 2, "an embedding");
    op.requireEqual(words.size(1), table->size(1), "the widths of the embeddings");
  }
  for (const int vector : {5, 6})
    op.requireEqual(op.tensor(vector).sizes(), {words.size(1)}, "the sizes of gamma or beta and of an embedding");
  for (const char* name : {"segment_ids", "mask"}) requireOperandSizes(op, name, ids.sizes());
  requireOperandWithin(op, "input_ids", 0, words.size(0) - 1);
  requireOperandWithin(op, "position_ids", 0, positions.size(0) - 1);
  if (op.isNone("position_ids")) {
    op.require(unless(op, ids.size(0) == 0, ids.size(1) <= positions.size(0)),
               "the length is {}, but the embedding has {} positions", ids.size(1), positions.size(0));
  } else {
    const MetaTensor& given = operandOfRank(op, "position_ids", 2);
    op.requireEqual(given.size(1), ids.size(1), "the lengths of position_ids and input_ids");
    op.require(broadcastsTo(given.sizes(), ids.sizes()), "position_ids {} does not fit {}", given.sizes(), ids.sizes());
  }
  const bool isQuantized = !op.isNone("gamma_scale");
  const MetaTensor y = newTensor(op, {ids.size(0), ids.size(1), words.size(1)},
                                 isQuantized ? op.tensor("gamma_scale").dtype() : words.dtype());
  op.returns(y, newTensor(op, {ids.size(0)}, DType::Int32));
  if (!isQuantized) op.returns(newSameSizes(op, y));
}

void groupNorm(OpCall& op) {
  const MetaTensor& x = operandOfRank(op, "X", 4);
  const SymInt channels = x.size(op.flag("channels_last") ? 3 : 1);
  const int64_t groups = positiveAttribute(op, "groups");
  op.require(mod(channels, groups) == 0, "{} channels do not divide into {} groups", channels, groups);
  for (const char* name : {"gamma", "beta", "bias"}) requireOperandSizes(op, name, {channels});
  likeInput(op);
  const MetaTensor* skip = op.optionalTensor("skip");
  if (!skip) return;
  if (skip->rank() == 2)
    requireOperandSizes(op, "skip", {x.size(0), channels});
  else
    op.require(unless(op, areEqual(skip->sizes(), {x.size(0), 1, 1, channels}), areEqual(skip->sizes(), x.sizes())),
               "skip {} does not fit {}", skip->sizes(), x.sizes());
  likeInput(op);
}

void gatedRmsNorm(OpCall& op) {
  const MetaTensor& x = op.tensor("X");
  const SymInt group = op.tensor("scale").numel();
  op.require(SymBool(x.rank() > 0) & (group > 0), "there is nothing to normalize");
  op.require(mod(x.size(-1), group) == 0, "a width of {} does not divide into groups of {}", x.size(-1), group);
  requireOperandSizes(op, "gate", x.sizes());
  likeInput(op);
}

/// Each token takes one row from each of the three tables.
SymInt embeddingReads(OpCall& op) {
  SymInt bytes = allOperands(op);
  for (const MetaTensor* table : {op.optionalTensor(2), op.optionalTensor(3), op.optionalTensor(4)})
    if (table) bytes += bytesAmong(*table, op.result().numel()) - distinctBytes(*table);
  return bytes;
}

}  // namespace

void registerNormRules(RuleTable& rules) {
  // The runtime defines this one in the default domain.
  rules.add("onnx.SimplifiedLayerNormalization.1",
            "(Tensor X, Tensor scale, *, int axis=-1, float? epsilon=None, int stash_type=1) -> (Tensor, Tensor)",
            simplifiedLayerNorm);
  const std::string skipTail = "Tensor? bias=None, *, float? epsilon=None) -> (Tensor, Tensor, Tensor, Tensor)";
  addRule(rules, "SkipLayerNormalization", "(Tensor input, Tensor skip, Tensor gamma, Tensor? beta=None, " + skipTail,
          skipLayerNorm);
  addRule(rules, "SkipSimplifiedLayerNormalization", "(Tensor input, Tensor skip, Tensor gamma, " + skipTail,
          skipLayerNorm);
  addRule(rules, "EmbedLayerNormalization",
          "(Tensor input_ids, Tensor? segment_ids, Tensor word_embedding, Tensor position_embedding, "
          "Tensor? segment_embedding, Tensor gamma, Tensor beta, Tensor? mask=None, Tensor? position_ids=None, "
          "*, float? epsilon=None, int? mask_index_type=None) -> (Tensor, Tensor, Tensor)",
          embedLayerNorm)
      .traffic(embeddingReads);
  addRule(rules, "QEmbedLayerNormalization",
          "(Tensor input_ids, Tensor? segment_ids, Tensor word_embedding_quant, "
          "Tensor position_embedding_quant, Tensor? segment_embedding, Tensor gamma_quant, Tensor beta_quant, "
          "Tensor? mask, Tensor word_embedding_scale, Tensor position_embedding_scale, "
          "Tensor? segment_embedding_scale, Tensor gamma_scale, Tensor beta_scale, "
          "Tensor word_embedding_zero_point, Tensor position_embedding_zero_point, "
          "Tensor? segment_embedding_zero_point, Tensor gamma_zero_point, Tensor beta_zero_point, *, "
          "float? epsilon=None) -> (Tensor, Tensor)",
          embedLayerNorm)
      .traffic(embeddingReads);
  const std::string groups = "*, int activation, int channels_last=1, float? epsilon=None, int groups) -> ";
  addRule(rules, "GroupNorm", "(Tensor X, Tensor gamma, Tensor beta, " + groups + "Tensor", groupNorm);
  addRule(rules, "SkipGroupNorm",
          "(Tensor X, Tensor gamma, Tensor beta, Tensor skip, Tensor? bias=None, " + groups + "(Tensor, Tensor)",
          groupNorm);
  addRule(rules, "GatedRMSNorm",
          "(Tensor X, Tensor scale, Tensor gate, *, str activation=\"silu\", float? epsilon=None) -> Tensor",
          gatedRmsNorm);
}

}  // namespace metatrace::onnx::microsoft
