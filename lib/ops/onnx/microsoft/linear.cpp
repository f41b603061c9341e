// Linear attention and the layers around it.

#include "onnx/microsoft/microsoft.h"
#include "unknown_count.h"

namespace metatrace::onnx::microsoft {
namespace {

void extendedCausalConv(OpCall& op) {
  if (op.integer("ndim") != 1 || op.integer("state_channels_last") != -1 || op.flag("state_update_capacity") ||
      op.flag("state_length") || op.flag("input_channel_offset") || op.flag("input_channels"))
    op.unsupported("only one spatial dimension, all channels and the default state are supported");
  causalConvWithState(op);
  op.returns(MetaTensor());
}

void linearAttentionGate(OpCall& op) {
  const MetaTensor& a = op.tensor("a");
  if (a.rank() == 0) op.fail("a must have a dimension for the heads");
  op.require(a.size(-1) > 0, "there are no heads");
  for (const char* name : {"dt_bias", "decay_scale"}) requireOperandCount(op, name, a.size(-1));
  requireOperandSizes(op, "b", a.sizes());
  op.returns(newSameSizes(op, a), op.isNone("b") ? MetaTensor() : newSameSizes(op, a));
}

/// Tokens take one dimension, or two for batch and length. Without `key`, the state tells the sizes of the heads.
void gatedDeltaNet(OpCall& op) {
  if (op.flag("state_update_capacity")) op.unsupported("captured state updates are not supported");
  requireBothOrNeither(op, "key", "value");
  const MetaTensor& query = op.tensor("query");
  const bool isPacked = op.isNone("key");
  const int64_t tokenRank = query.rank() - (isPacked ? 1 : 2);
  if (tokenRank != 1 && tokenRank != 2) op.fail("query cannot have {} dimensions", query.rank());
  const MetaTensor& values =
      isPacked ? operandOfRank(op, "initial_state", 4) : operandOfRank(op, "value", query.rank());
  const SymInt heads = values.size(isPacked ? 1 : -2);
  const SymInt valueSize = values.size(isPacked ? 2 : -1);
  if (!isPacked) {
    op.require((heads > 0) & (query.size(-2) > 0), "there are no heads");
    op.require(mod(heads, query.size(-2)) == 0, "{} value heads cannot share {} query heads", heads, query.size(-2));
  }
  Dims output = sizesBetween(query.sizes(), 0, tokenRank);
  output.push_back(heads);
  requireOperandSizes(op, "beta", output);
  output.push_back(valueSize);
  requireOperandSizes(op, "key", query.sizes());
  requireOperandSizes(op, "value", output);

  const SymInt batch = tokenRank == 2            ? query.size(0)
                       : op.isNone("cu_seqlens") ? operandOfRank(op, "initial_state", 4).size(0)
                                                 : operandOfRank(op, "cu_seqlens", 1).size(0) - 1;
  op.require(batch > 0, "the batch is empty");
  op.require(product(sizesBetween(output, 0, tokenRank)) > 0, "there are no tokens");
  if (op.isNone("cu_seqlens"))
    op.require(mod(query.size(0), batch) == 0, "{} tokens do not divide into {} sequences", query.size(0), batch);
  const Dims state = {batch, heads, valueSize, (isPacked ? values : query).size(-1)};
  requireOperandSizes(op, "initial_state", state);
  op.returns(newTensor(op, output, query.dtype()), newTensor(op, state, DType::Float32),
             newTensor(op, {batch, 0}, DType::Float32));
}

}  // namespace

void registerLinearAttentionRules(RuleTable& rules) {
  addRule(rules, "LinearAttention",
          "(Tensor query, Tensor key, Tensor value, Tensor? past_state=None, Tensor? decay=None, "
          "Tensor? beta=None, *, int chunk_size=64, int kv_num_heads, int q_num_heads, float scale=0.0, "
          "int state_window=0, str update_rule=\"gated_delta\") -> (Tensor, Tensor)",
          linearAttention)
      .cost(notCounted(kChunksAreOpen));
  addRule(rules, "LinearAttentionGate",
          "(Tensor a, Tensor dt_bias, Tensor decay_scale, Tensor? b=None) -> (Tensor, Tensor)", linearAttentionGate);
  addRule(rules, "CausalConvWithState",
          "(Tensor input, Tensor weight, Tensor? bias=None, Tensor? past_state=None, *, "
          "str activation=\"none\", int channels_last=0, int dilation=1, int input_channel_offset=0, "
          "int input_channels=0, int ndim=1, int state_channels_last=-1, int state_length=0, "
          "int state_update_capacity=0, int state_window=0) -> (Tensor, Tensor, Tensor)",
          extendedCausalConv)
      .cost(filterFlops<1>);
  addRule(rules, "GatedDeltaNet",
          "(Tensor query, Tensor? key=None, Tensor? value=None, Tensor? cu_seqlens=None, Tensor? decay=None, "
          "Tensor? beta=None, Tensor? initial_state=None, Tensor? a_log=None, Tensor? dt_bias=None, "
          "Tensor? capture_count=None, Tensor? state_update_active=None, *, str? beta_activation=None, "
          "int chunk_size=64, str? gate_activation=None, float? gate_lower_bound=None, int qk_l2_norm=0, "
          "float scale=0.0, int state_update_capacity=0, "
          "str update_rule=\"gated_delta\") -> (Tensor, Tensor, Tensor)",
          gatedDeltaNet)
      .cost(notCounted(kChunksAreOpen));
}

}  // namespace metatrace::onnx::microsoft
