// The kernels that `nn.MultiheadAttention` and `nn.TransformerEncoderLayer` call in inference.

#include "aten/attention/attention.h"
#include "aten/attention/attention_flops.h"
#include "aten/attention/kernel_choice.h"
#include "aten/eager.h"
#include "aten/views.h"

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

/// `[batch, length, 3 * features]` becomes three `[batch, heads, length, head size]` on one storage.
void splitProjections(OpCall& op) {
  const MetaTensor& joined = op.tensor(0);
  const SymInt heads = op.symInt("num_heads");
  op.require(joined.rank() == 3, "the input must have 3 dimensions, not {}", joined.rank());
  op.require(heads > 0, "the number of heads must be positive, not {}", heads);
  op.require(mod(joined.size(2), 3 * heads) == 0, "{} features do not split among 3 times {} heads", joined.size(2),
             heads);
  const SymInt batch = joined.size(0);
  const MetaTensor all =
      op.newContiguous({3 * batch, heads, joined.size(1), floorDiv(joined.size(2), 3 * heads)}, joined.dtype());
  for (const int64_t part : {0, 1, 2}) op.returns(narrow(op, all, 0, part * batch, batch));
}

/// `[batch, length, features]` as `[batch, heads, length, head size]`.
Dims sizesByHead(const MetaTensor& input, SymInt heads) {
  return {input.size(0), input.size(1), heads, floorDiv(input.size(2), heads)};
}

bool isSelfAttention(OpCall& op) { return op.tensor(0).isSameAs(op.tensor(1)) && op.tensor(1).isSameAs(op.tensor(2)); }

/// CUDA hands self-attention to a fused kernel, if one would take the input itself.
bool usesFusedKernel(OpCall& op) {
  if (!op.device().isCuda() || !isSelfAttention(op) || op.flag("need_weights") || !op.isNone("mask")) return false;
  const MetaTensor& input = op.tensor(0);
  const MetaTensor byHead = transpose(op, view(op, input, sizesByHead(input, op.symInt("num_head"))), 1, 2);
  SymBool isMath = false;
  for (const auto& [kernel, takes, runs] : attentionKernels(op, {byHead, byHead, byHead}).candidates)
    if (kernel == AttentionKernel::Math) isMath = runs;
  return !op.decideLayout(isMath, kWhichAttentionKernel);
}

MetaTensor projectedOutput(OpCall& op, const MetaTensor& input) {
  return op.call("aten.linear.default", {input, op.tensor("proj_weight"), op.tensor("proj_bias")});
}

MetaTensor fusedSelfAttentionSteps(OpCall& op) {
  const MetaTensor& input = op.tensor(0);
  const MetaTensor joined = op.call("aten.linear.default", {input, op.tensor("qkv_weight"), op.tensor("qkv_bias")});
  auto part = [&](int64_t index) {
    const MetaTensor own = op.call("aten.narrow.default", {joined, -1, index * input.size(2), input.size(2)});
    return op.call("aten.transpose.int",
                   {op.call("aten.view.default", {own, sizesByHead(input, op.symInt("num_head"))}), 1, 2});
  };
  const MetaTensor attended = op.call("aten.scaled_dot_product_attention.default", {part(0), part(1), part(2)});
  return projectedOutput(op, eager::merged(op, op.call("aten.transpose.int", {attended, 1, 2}), {1, 1, 2}));
}

/// The query, the key and the value times their weights, side by side. Operands that are one tensor share a product.
MetaTensor joinedProjections(OpCall& op) {
  const SymInt features = op.tensor(0).size(2);
  auto project = [&](int64_t operand, int64_t count) {
    const MetaTensor rows =
        op.call("aten.narrow.default", {op.tensor("qkv_weight"), 0, operand * features, count * features});
    return op.call("aten.matmul.default", {op.tensor(operand), op.call("aten.t.default", {rows})});
  };
  if (isSelfAttention(op)) return project(0, 3);
  const bool sharesKeys = op.tensor(1).isSameAs(op.tensor(2));
  std::vector<MetaTensor> parts{project(0, 1), project(1, sharesKeys ? 2 : 1)};
  if (!sharesKeys) parts.push_back(project(2, 1));
  return op.call("aten.cat.default", {parts, 2});
}

MetaTensor softmaxOfScores(OpCall& op, const MetaTensor& scores) {
  if (op.isNone("mask")) return op.call("aten._softmax.out", {scores, 3, false, named("out", scores)});
  return op.call("aten._masked_softmax.default", {scores, op.call("aten.to.dtype", {op.tensor("mask"), DType::Bool}), 3,
                                                  op.optionalInteger("mask_type")});
}

void multiHeadAttentionSteps(OpCall& op) {
  if (usesFusedKernel(op)) return op.returns(fusedSelfAttentionSteps(op), MetaTensor());
  const MetaTensor& input = op.tensor(0);
  const SymInt batch = input.size(0);
  const SymInt length = input.size(1);
  const SymInt heads = op.symInt("num_head");
  auto viewed = [&](const MetaTensor& tensor, const Dims& sizes) {
    return op.call("aten.view.default", {tensor, sizes});
  };
  auto matrices = [&](const MetaTensor& tensor) { return viewed(tensor, {batch * heads, length, tensor.size(3)}); };

  const auto [query, key, value] =
      op.callFor<3>("aten._transform_bias_rescale_qkv.default", {joinedProjections(op), op.tensor("qkv_bias"), heads});
  MetaTensor weights =
      viewed(op.call("aten.bmm.default", {matrices(query), op.call("aten.transpose.int", {matrices(key), 1, 2})}),
             {batch, heads, length, length});
  weights = softmaxOfScores(op, weights);
  // The weighted values take the query's place.
  op.call("aten.bmm.out", {matrices(weights), matrices(value), named("out", matrices(query))});
  if (!op.flag("need_weights")) weights = {};

  MetaTensor output = op.call("aten.contiguous.default", {op.call("aten.transpose.int", {query, 1, 2})});
  output = projectedOutput(op, viewed(output, {batch * length, input.size(2)}));
  output = viewed(output, {batch, length, output.size(1)});
  if (weights && op.flag("average_attn_weights"))
    weights = op.call("aten.div_.Scalar", {op.call("aten.sum.dim_IntList", {weights, Ints{1}}), heads});
  op.returns(output, weights);
}

void encoderLayerSteps(OpCall& op) {
  const MetaTensor& input = op.tensor(0);
  const bool normalizesFirst = op.flag("norm_first");
  auto normalized = [&](const MetaTensor& tensor, ArgKey weight, ArgKey bias) {
    return op.call("aten.layer_norm.default",
                   {tensor, Dims{input.size(2)}, op.tensor(weight), op.tensor(bias), op.symFloat("eps")});
  };

  MetaTensor hidden = normalizesFirst ? normalized(input, "norm_weight_1", "norm_bias_1") : input;
  hidden = op.call("aten._native_multi_head_attention.default",
                   {hidden, hidden, hidden, op.symInt("embed_dim"), op.symInt("num_heads"), op.tensor("qkv_weight"),
                    op.tensor("qkv_bias"), op.tensor("proj_weight"), op.tensor("proj_bias"), op.optionalTensor("mask"),
                    false, true, op.optionalInteger("mask_type")});
  hidden = op.call("aten.add_.Tensor", {hidden, input});
  if (!normalizesFirst) hidden = normalized(hidden, "norm_weight_1", "norm_bias_1");

  const MetaTensor residual = hidden;
  if (normalizesFirst) hidden = normalized(hidden, "norm_weight_2", "norm_bias_2");
  hidden = op.call(
      "aten.linear.default",
      {op.call("aten._addmm_activation.default",
               {op.tensor("ffn_bias_1"),
                op.call("aten.view.default", {hidden, Dims{input.size(0) * input.size(1), input.size(2)}}),
                op.call("aten.t.default", {op.tensor("ffn_weight_1")}), named("use_gelu", op.flag("use_gelu"))}),
       op.tensor("ffn_weight_2"), op.tensor("ffn_bias_2")});
  hidden = op.call("aten.add_.Tensor", {op.call("aten.view.default", {hidden, input.sizes()}), residual});
  op.returns(normalizesFirst ? hidden : normalized(hidden, "norm_weight_2", "norm_bias_2"));
}

SymInt fusedLayerFlops(OpCall& op) {
  const MetaTensor& input = op.tensor(0);
  return projectionFlops(op, {"qkv_weight", "proj_weight", "ffn_weight_1", "ffn_weight_2"}) +
         4 * input.numel() * input.size(1);
}

}  // namespace

void registerTransformerRules(RuleTable& rules) {
  rules.add("aten._transform_bias_rescale_qkv.default",
            "(Tensor qkv, Tensor qkv_bias, int num_heads) -> (Tensor, Tensor, Tensor)", splitProjections);
  rules
      .add("aten._native_multi_head_attention.default",
           "(Tensor query, Tensor key, Tensor value, int embed_dim, int num_head, Tensor qkv_weight, Tensor qkv_bias, "
           "Tensor proj_weight, Tensor proj_bias, Tensor? mask=None, bool need_weights=True, bool "
           "average_attn_weights=True, int? mask_type=None) -> (Tensor, Tensor)",
           multiHeadAttention)
      .steps(multiHeadAttentionSteps)
      .autocast(CastPolicy::Lower, CastPolicy::Unknown)
      .cost(fusedLayerFlops);
  rules
      .add("aten._transformer_encoder_layer_fwd.default",
           "(Tensor src, int embed_dim, int num_heads, Tensor qkv_weight, Tensor qkv_bias, Tensor proj_weight, Tensor "
           "proj_bias, bool use_gelu, bool norm_first, float eps, Tensor norm_weight_1, Tensor norm_bias_1, Tensor "
           "norm_weight_2, Tensor norm_bias_2, Tensor ffn_weight_1, Tensor ffn_bias_1, Tensor ffn_weight_2, Tensor "
           "ffn_bias_2, Tensor? mask=None, int? mask_type=None) -> Tensor",
           encoderLayer)
      .steps(encoderLayerSteps)
      .autocast(CastPolicy::BySteps, CastPolicy::Unknown)
      .cost(fusedLayerFlops);
}

}  // namespace metatrace::aten
