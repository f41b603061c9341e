// Products and convolutions fused with a transpose, a bias or an activation, and those activations alone.

#include "onnx/layers/layers.h"
#include "onnx/microsoft/microsoft.h"

namespace metatrace::onnx::microsoft {
namespace {

/// The bias, if there is one, is the second input.
const MetaTensor& biasedInput(OpCall& op) {
  const MetaTensor& x = op.tensor(0);
  if (x.rank() == 0) op.fail("the input must have a dimension");
  if (const MetaTensor* bias = op.optionalTensor(1))
    op.requireEqual(bias->sizes(), {x.size(-1)}, "the sizes of the bias and of a row");
  return x;
}

void biasedActivation(OpCall& op) {
  const MetaTensor& x = biasedInput(op);
  requireOperandSizes(op, "skip", x.sizes());
  op.returns(newSameSizes(op, x));
}

void biasSplitGelu(OpCall& op) {
  const MetaTensor& x = biasedInput(op);
  requireRank(op, x, 3, "X");
  op.require(mod(x.size(2), 2) == 0, "a width of {} cannot be halved", x.size(2));
  op.returns(newTensor(op, {x.size(0), x.size(1), floorDiv(x.size(2), 2)}, x.dtype()));
}

void biasDropout(OpCall& op) {
  const MetaTensor& x = op.tensor("data");
  requireOperandSizes(op, "bias", op.tensor("bias").rank() == 1 && x.rank() > 0 ? Dims{x.size(-1)} : x.sizes());
  requireOperandSizes(op, "residual", x.sizes());
  op.returns(newSameSizes(op, x), newSameSizes(op, x, DType::Bool));
}

/// `movesRows` takes the first dimension to the last but one. A vector is never transposed.
Dims transposedFactor(Dims sizes, bool movesRows, bool isTransposed) {
  if (movesRows) std::rotate(sizes.begin(), sizes.begin() + 1, sizes.end() - 1);
  if (isTransposed && sizes.size() >= 2) std::swap(sizes[sizes.size() - 2], sizes.back());
  return sizes;
}

void fusedMatMul(OpCall& op) {
  const MetaTensor& a = op.tensor("A");
  const MetaTensor& b = op.tensor("B");
  requireSameDType(op, a, b);
  if ((op.flag("transBatchA") || op.flag("transBatchB")) && (a.rank() != b.rank() || a.rank() < 3))
    op.fail("transposing a batch needs operands of one rank, 3 or more");
  const Dims left = transposedFactor(a.sizes(), op.flag("transBatchA"), op.flag("transA"));
  const Dims right = transposedFactor(b.sizes(), op.flag("transBatchB"), op.flag("transB"));
  op.returns(newTensor(op, matmulSizes(op, left, right), a.dtype()));
}

void fusedGemm(OpCall& op) {
  requireSameDType(op, op.tensor("A"), op.tensor("B"));
  op.returns(
      newTensor(op, gemmSizes(op, op.tensor("A"), op.tensor("B"), op.optionalTensor("C")), op.tensor("A").dtype()));
}

void gemmFastGelu(OpCall& op) {
  const MetaTensor& weights = operandOfRank(op, "W", 2);
  requireOperandSizes(op, "bias", {weights.size(1)});
  op.returns(newTensor(op, matmulSizes(op, op.tensor("X").sizes(), weights.sizes()), weights.dtype()));
}

void fusedConv(OpCall& op) {
  const Dims sizes = convolutionSizes(op, op.tensor("X").sizes(), op.tensor("W").sizes(), op.optionalTensor("B"));
  requireOperandSizes(op, "Z", sizes);
  op.returns(newTensor(op, sizes, op.tensor("X").dtype()));
}

/// The weights have their channels last too, though the schema's text says otherwise.
void nhwcConv(OpCall& op) {
  const Dims input = channelsFirst(op, op.tensor("X").sizes());
  const Dims sizes = convolutionSizes(op, input, channelsFirst(op, op.tensor("W").sizes()), op.optionalTensor("B"));
  op.returns(newTensor(op, channelsLast(sizes), op.tensor("X").dtype()));
}

void mixtureOfExperts(OpCall& op) {
  const MetaTensor& x = operandOfRank(op, "input", op.tensor("input").rank() == 2 ? 2 : 3);
  const MetaTensor& up = operandOfRank(op, "fc1_experts_weights", 3);
  const MetaTensor& down = operandOfRank(op, "fc2_experts_weights", 3);
  const SymInt experts = op.requireEqual(up.size(0), down.size(0), "the numbers of experts");
  requireOperandSizes(op, "router_probs", {product(sizesBetween(x.sizes(), 0, x.rank() - 1)), experts});
  // Older models have their weights transposed, and quantized ones pack the last dimension.
  op.require((down.size(1) == x.size(-1)) | (up.size(1) == x.size(-1)), "the experts do not take a width of {}",
             x.size(-1));
  requireOperandSizes(op, "fc2_experts_bias", {experts, x.size(-1)});
  likeInput(op);
}

/// Each row meets the matrices of `k` experts. Quantized ones have several weights in each byte.
SymInt expertFlops(OpCall& op) {
  const bool isPacked = !op.isNone("quant_type");
  auto weightsOf = [&](ArgKey matrices, ArgKey ownBits) -> SymInt {
    if (op.isNone(matrices)) return 0;
    const int64_t bits = !isPacked ? 8 : op.integer(op.isNone(ownBits) ? ArgKey("expert_weight_bits") : ownBits);
    if (bits < 1 || (isPacked && op.string("quant_type") != "int"))
      op.unsupported("its packing of weights is not modelled");
    return floorDiv(8 * countFrom(op.tensor(matrices), 1), bits);
  };
  return 2 * rowCount(op.tensor(0)) * op.integer("k") *
         (weightsOf("fc1_experts_weights", "fc1_expert_weight_bits") +
          weightsOf("fc2_experts_weights", "fc2_expert_weight_bits") +
          weightsOf("fc3_experts_weights", "fc3_expert_weight_bits"));
}

}  // namespace

void registerFusedRules(RuleTable& rules) {
  addRule(rules, "Gelu", "(Tensor X) -> Tensor", likeInput);
  addRule(rules, "QuickGelu", "(Tensor X, *, float? alpha=None) -> Tensor", likeInput);
  addRule(rules, "FastGelu", "(Tensor X, Tensor? bias=None) -> Tensor", biasedActivation);
  addRule(rules, "BiasGelu", "(Tensor A, Tensor B) -> Tensor", biasedActivation);
  addRule(rules, "BiasAdd", "(Tensor X, Tensor bias, Tensor skip) -> Tensor", biasedActivation);
  addRule(rules, "BiasSplitGelu", "(Tensor X, Tensor bias) -> Tensor", biasSplitGelu);
  addRule(rules, "BiasSoftmax", "(Tensor data, Tensor bias, *, int axis=1, int is_inner_broadcast) -> Tensor",
          likeInput);
  addRule(rules, "BiasDropout",
          "(Tensor data, Tensor bias, Tensor? residual=None, Tensor? ratio=None, Tensor? training_mode=None, "
          "*, int? seed=None) -> (Tensor, Tensor)",
          biasDropout)
      .effects({.isRandom = true});

  const std::string product = "*, float alpha=1.0, int transA=0, int transB=0";
  const std::string batched = product + ", int transBatchA=0, int transBatchB=0";
  const std::string activation = ", str? activation=None, float? activation_alpha=None, float? activation_beta=None, "
                                 "float? activation_gamma=None";
  addRule(rules, "TransposeMatMul", "(Tensor A, Tensor B, " + product + ") -> Tensor", fusedMatMul).cost(matmulFlops);
  addRule(rules, "FusedMatMul", "(Tensor A, Tensor B, " + batched + ") -> Tensor", fusedMatMul).cost(matmulFlops);
  addRule(rules, "FusedMatMulActivation",
          "(Tensor A, Tensor B, " + batched + activation + ", int? activation_axis=None) -> Tensor", fusedMatMul)
      .cost(matmulFlops);
  addRule(rules, "FusedGemm",
          "(Tensor A, Tensor B, Tensor? C=None, " + product + activation + ", float beta=1.0) -> Tensor", fusedGemm)
      .cost(gemmFlops);
  addRule(rules, "GemmFastGelu", "(Tensor X, Tensor W, Tensor? bias=None) -> Tensor", gemmFastGelu).cost(matmulFlops);
  addRule(rules, "FusedConv",
          fmt::format("(Tensor X, Tensor W, Tensor? B=None, Tensor? Z=None, *, {}, int group=1, str? activation=None, "
                      "float[]? activation_params=None) -> Tensor",
                      kWindowAttributes),
          fusedConv)
      .cost(filterFlops<1>);
  addRule(rules, "NhwcConv",
          fmt::format("(Tensor X, Tensor W, Tensor? B=None, *, {}, int group=1) -> Tensor", kWindowAttributes),
          nhwcConv)
      .cost(filterFlops<1>);

  const std::string routing =
      "*, int k=1, str activation_type=\"relu\", float activation_alpha=1.0, float activation_beta=0.0, "
      "int normalize_routing_weights=0, int swiglu_fusion=0, float? swiglu_limit=None, "
      "int swiglu_limit_after_activation=0, int use_sparse_mixer=0";
  addRule(rules, "MoE",
          "(Tensor input, Tensor router_probs, Tensor fc1_experts_weights, Tensor? fc1_experts_bias, "
          "Tensor fc2_experts_weights, Tensor? fc2_experts_bias=None, Tensor? fc3_experts_weights=None, "
          "Tensor? fc3_experts_bias=None, " +
              routing + ") -> Tensor",
          mixtureOfExperts)
      .cost(expertFlops);
  addRule(rules, "QMoE",
          "(Tensor input, Tensor router_probs, Tensor fc1_experts_weights, Tensor? fc1_scales, "
          "Tensor? fc1_experts_bias, Tensor fc2_experts_weights, Tensor? fc2_scales=None, "
          "Tensor? fc2_experts_bias=None, Tensor? fc3_experts_weights=None, Tensor? fc3_scales=None, "
          "Tensor? fc3_experts_bias=None, Tensor? fc1_zero_points=None, Tensor? fc2_zero_points=None, "
          "Tensor? fc3_zero_points=None, Tensor? router_weights=None, Tensor? fc1_global_scale=None, "
          "Tensor? fc2_global_scale=None, Tensor? fc1_act_scale=None, Tensor? fc2_act_scale=None, "
          "Tensor? fc1_act_block_scale=None, Tensor? fc2_act_block_scale=None, " +
              routing +
              ", int accuracy_level=0, int? block_size=None, int expert_weight_bits=4, "
              "int? fc1_expert_weight_bits=None, int? fc2_expert_weight_bits=None, "
              "int? fc3_expert_weight_bits=None, str quant_type=\"int\", int weights_prepacked=-1) -> Tensor",
          mixtureOfExperts)
      .cost(expertFlops);
}

}  // namespace metatrace::onnx::microsoft
