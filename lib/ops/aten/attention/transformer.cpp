// The kernels that `nn.MultiheadAttention` and `nn.TransformerEncoderLayer` call in inference.

#include "aten/attention/attention.h"
#include "aten/attention/attention_flops.h"

namespace metatrace::aten {
namespace {

/// Returns the input, which is `[batch, length, features]`.
const MetaTensor& checkedInput(OpCall& op, SymInt heads) {
  const MetaTensor& input = op.tensor(0);
  op.require(input.rank() == 3, "the input must have 3 dimensions, not {}", input.rank());
  if (op.proves(input.numel() == 0)) op.unsupported("its results for an empty input are not modelled");
  const SymInt features = op.requireEqual(input.size(2), op.symInt("embed_dim"), "the input's features and embed_dim");
  op.require(heads > 0, "the number of heads must be positive, not {}", heads);
  op.require(mod(features, heads) == 0, "{} features do not split among {} heads", features, heads);
  op.requireEqual(op.tensor("qkv_weight").sizes(), {3 * features, features}, "the given and the needed qkv_weight");
  op.requireEqual(op.tensor("qkv_bias").sizes(), {3 * features}, "the given and the needed qkv_bias");
  return input;
}

void multiHeadAttention(OpCall& op) {
  const SymInt heads = op.symInt("num_head");
  const MetaTensor& query = checkedInput(op, heads);
  for (const int position : {1, 2})
    op.requireEqual(query.sizes(), op.tensor(position).sizes(), "the sizes of the query, the key and the value");
  op.returns(op.newContiguous({query.size(0), query.size(1), op.tensor("proj_weight").size(0)}, query.dtype()));
  Dims weights{query.size(0), query.size(1), query.size(1)};
  if (!op.flag("average_attn_weights")) weights.insertAt(1, heads);
  op.returns(op.flag("need_weights") ? op.newContiguous(weights, query.dtype()) : MetaTensor());
}

void encoderLayer(OpCall& op) {
  const MetaTensor& input = checkedInput(op, op.symInt("num_heads"));
  op.returns(op.newContiguous(input.sizes(), input.dtype()));
}

SymInt fusedLayerFlops(OpCall& op) {
  const MetaTensor& input = op.tensor(0);
  return projectionFlops(op, {"qkv_weight", "proj_weight", "ffn_weight_1", "ffn_weight_2"}) +
         4 * input.numel() * input.size(1);
}

}  // namespace

void registerTransformerRules(RuleTable& rules) {
  rules
      .add("aten._native_multi_head_attention.default",
           "(Tensor query, Tensor key, Tensor value, int embed_dim, int num_head, Tensor qkv_weight, Tensor qkv_bias, "
           "Tensor proj_weight, Tensor proj_bias, Tensor? mask=None, bool need_weights=True, bool "
           "average_attn_weights=True, int? mask_type=None) -> (Tensor, Tensor)",
           multiHeadAttention)
      .autocast(CastPolicy::Lower, CastPolicy::Unknown)
      .cost(fusedLayerFlops);
  rules
      .add("aten._transformer_encoder_layer_fwd.default",
           "(Tensor src, int embed_dim, int num_heads, Tensor qkv_weight, Tensor qkv_bias, Tensor proj_weight, Tensor "
           "proj_bias, bool use_gelu, bool norm_first, float eps, Tensor norm_weight_1, Tensor norm_bias_1, Tensor "
           "norm_weight_2, Tensor norm_bias_2, Tensor ffn_weight_1, Tensor ffn_bias_1, Tensor ffn_weight_2, Tensor "
           "ffn_bias_2, Tensor? mask=None, int? mask_type=None) -> Tensor",
           encoderLayer)
      .autocast(CastPolicy::Unknown)
      .cost(fusedLayerFlops);
}

}  // namespace metatrace::aten
