#include "aten/attention/attention_steps.h"

#include "aten/releases.h"

#include <limits>

namespace metatrace::aten {
namespace {

/// The fused kernels read heads, and the rows of a mask, in blocks of this many elements.
constexpr int64_t kAttentionBlock = 8;

Operand givenScale(OpCall& op) {
  return named("scale", op.isNone("scale") ? Operand(std::nullopt) : op.symFloat("scale"));
}

SymFloat scaleOf(OpCall& op, const MetaTensor& query) {
  return op.isNone("scale") ? SymFloat(1.0) / sqrt(toFloat(max(query.size(-1), 1))) : op.symFloat("scale");
}

/// 0 where a boolean mask is true, and minus infinity elsewhere.
MetaTensor additiveMask(OpCall& op, const MetaTensor& mask, DType dtype) {
  if (!mask || mask.dtype() != DType::Bool) return mask;
  auto scalar = [&](double value) {
    return op.call("aten.scalar_tensor.default", {value, named("dtype", dtype), named("device", mask.device())});
  };
  const MetaTensor hidden = scalar(-std::numeric_limits<double>::infinity());
  return op.call("aten.where.self", {mask, scalar(0.0), hidden});
}

MetaTensor padLastDim(OpCall& op, const MetaTensor& tensor, SymInt padding) {
  return op.call("aten.constant_pad_nd.default", {tensor, Dims{0, padding}, 0.0});
}

MetaTensor copiedUnless(OpCall& op, SymBool isAligned, const MetaTensor& tensor) {
  if (!isTorchSince({2, 16}) || op.decideLayout(isAligned, "whether an operand is aligned")) return tensor;
  return op.call("aten.clone.default", {tensor});
}

MetaTensor alignedOperand(OpCall& op, const MetaTensor& tensor) {
  return copiedUnless(op, hasAlignedStart(tensor) & hasAlignedRows(tensor), tensor);
}

MetaTensor cudaFlashSteps(OpCall& op, const Attention& call) {
  const SymInt head = call.query.size(-1);
  const bool isPadded = op.decideLayout(mod(head, kAttentionBlock) != 0, "whether the heads are padded");
  auto prepared = [&](const MetaTensor& tensor) {
    return isPadded ? padLastDim(op, tensor, mod(-head, kAttentionBlock)) : alignedOperand(op, tensor);
  };
  const MetaTensor query = prepared(call.query);
  const MetaTensor key = prepared(call.key);
  const MetaTensor value = prepared(call.value);
  // The padding must not count in the scale. A formula there would have to be frozen, and sets no size.
  const Operand scale = isPadded && head.isConstant() ? named("scale", scaleOf(op, call.query)) : givenScale(op);
  MetaTensor output = op.call("aten._scaled_dot_product_flash_attention.default",
                              {query, key, value, call.dropout, call.isCausal, false, scale});
  return isPadded ? op.call("aten.slice.Tensor", {output, -1, 0, head}) : output;
}

MetaTensor cudnnAttentionSteps(OpCall& op, const Attention& call) {
  const MetaTensor query = alignedOperand(op, call.query);
  const MetaTensor key = alignedOperand(op, call.key);
  const MetaTensor value = alignedOperand(op, call.value);
  const MetaTensor mask = call.mask ? copiedUnless(op, hasAlignedStart(call.mask), call.mask) : MetaTensor();
  return op.call("aten._scaled_dot_product_cudnn_attention.default",
                 {query, key, value, mask, call.needsGrad(), call.dropout, call.isCausal, false, givenScale(op)});
}

/// Each row of the mask must start at a whole block.
MetaTensor efficientMask(OpCall& op, MetaTensor mask, const Attention& call) {
  if (mask.rank() > 0) {
    SymBool isAligned = mask.stride(-1) == 1;
    for (int64_t dim = 0; dim + 1 < mask.rank(); ++dim) isAligned &= mod(mask.stride(dim), kAttentionBlock) == 0;
    if (!op.decideLayout(isAligned, "whether the mask is padded")) {
      const SymInt length = mask.size(-1);
      mask = op.call("aten.slice.Tensor",
                     {padLastDim(op, mask, kAttentionBlock - mod(length, kAttentionBlock)), -1, 0, length});
    }
  }
  return op.call("aten.expand.default",
                 {mask, Dims{call.query.size(0), call.query.size(1), call.query.size(2), call.key.size(2)}});
}

MetaTensor withQueryHeads(OpCall& op, const MetaTensor& operand, const MetaTensor& query) {
  return op.call("aten.repeat_interleave.self_int", {operand, floorDiv(query.size(-3), operand.size(-3)), -3});
}

}  // namespace

MetaTensor emptyAttentionSteps(OpCall& op, const Attention& call) {
  Dims sizes = call.query.sizes();
  sizes.back() = call.value.size(-1);
  const MetaTensor zeros =
      op.call("aten.zeros.default", {sizes, named("dtype", call.query.dtype()), named("device", call.query.device())});
  MetaTensor total = op.call("aten.sum.default", {call.query, named("dtype", call.query.dtype())});
  for (const MetaTensor* operand : {&call.key, &call.value})
    total = op.call("aten.add.Tensor", {total, op.call("aten.sum.default", {operand, named("dtype", total.dtype())})});
  return op.call("aten.add.Tensor", {zeros, op.call("aten.mul.Scalar", {total, 0})});
}

MetaTensor attentionKernelSteps(OpCall& op, Attention call, AttentionKernel kernel) {
  call.mask = additiveMask(op, call.mask, call.query.dtype());
  const auto& [query, key, value, mask, dropout, isCausal, groupsQueries] = call;
  switch (kernel) {
  case AttentionKernel::Flash:
    if (op.device().isCuda()) return cudaFlashSteps(op, call);
    return op.call("aten._scaled_dot_product_flash_attention_for_cpu.default",
                   {query, key, value, dropout, isCausal, named("attn_mask", mask), givenScale(op)});
  case AttentionKernel::Cudnn: return cudnnAttentionSteps(op, call);
  case AttentionKernel::Efficient:
    if (mask) call.mask = efficientMask(op, mask, call);
    return op.call("aten._scaled_dot_product_efficient_attention.default",
                   {query, key, value, mask, call.needsGrad(), dropout, isCausal, givenScale(op)});
  default:
    return op.call("aten._scaled_dot_product_attention_math.default",
                   {query, key, value, mask, dropout, isCausal, givenScale(op), named("enable_gqa", groupsQueries)});
  }
}

void mathAttentionSteps(OpCall& op, const Attention& call) {
  const DType given = call.query.dtype();
  const bool widens =
      currentModes().target.attention.widensMath && (given == DType::Float16 || given == DType::BFloat16);
  auto cast = [&](const MetaTensor& tensor, DType dtype) {
    return tensor.dtype() == dtype ? tensor : op.call("aten.to.dtype", {tensor, dtype});
  };
  const DType dtype = widens ? DType::Float32 : given;
  const MetaTensor wideQuery = cast(call.query, dtype);
  const MetaTensor wideKey = cast(call.key, dtype);
  const MetaTensor wideValue = cast(call.value, dtype);

  // The query and the key each take the square root of the scale.
  const SymFloat scale = scaleOf(op, call.query);
  const bool isNegative = op.proves(scale < 0.0);
  const SymFloat factor = sqrt(isNegative ? -scale : scale);
  const MetaTensor query = op.call("aten.mul.Scalar", {wideQuery, isNegative ? -factor : factor});

  MetaTensor mask = call.mask;
  if (call.isCausal) {
    mask = op.call("aten.ones.default", {Dims{query.size(-2), call.key.size(-2)}, named("dtype", DType::Bool),
                                         named("device", query.device())});
    mask = op.call("aten.tril.default", {mask});
    mask = additiveMask(op, mask, query.dtype());
  }
  const bool repeats = call.groupsQueries &&
                       op.decideLayout((query.size(-3) != wideKey.size(-3)) | (query.size(-3) != wideValue.size(-3)),
                                       "whether heads are repeated");
  const MetaTensor key = repeats ? withQueryHeads(op, wideKey, query) : wideKey;
  const MetaTensor value = repeats ? withQueryHeads(op, wideValue, query) : wideValue;

  MetaTensor weights =
      op.call("aten.matmul.default",
              {query, op.call("aten.mul.Scalar", {op.call("aten.transpose.int", {key, -2, -1}), factor})});
  if (mask) weights = op.call(op.device().isMeta() ? "aten.add.Tensor" : "aten.add_.Tensor", {weights, mask});
  weights = op.call("aten._safe_softmax.default", {weights, -1});
  if (op.decideLayout(call.dropout > 0.0, "whether there is dropout"))
    weights = op.call("aten.dropout.default", {weights, call.dropout, true});
  const MetaTensor narrowWeights = cast(weights, given);
  op.returns(cast(op.call("aten.matmul.default", {weights, value}), given), narrowWeights);
}

}  // namespace metatrace::aten
