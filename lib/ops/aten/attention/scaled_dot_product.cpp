// scaled_dot_product_attention. Every kernel gives the same sizes, but each has a layout of its own, so this follows
// eager's choice among them.
//
// CUDA is taken to be of compute capability 8.0 or later, and to try flash, memory-efficient and math in that order.

#include "aten/attention/attention.h"
#include "aten/attention/attention_flops.h"
#include "aten/convolution/convolution.h"
#include "aten/views.h"
#include "broadcast.h"
#include "metatrace/tensor/modes.h"

namespace metatrace::aten {
namespace {

constexpr std::string_view kChoice = "which attention kernel runs";

/// Numbered as in PyTorch's `SDPBackend`.
enum class Kernel : uint8_t { Math, Flash, Efficient };

struct Attention {
  const MetaTensor &query, &key, &value;
  const MetaTensor* mask;
  SymBool hasDropout;
  bool isCausal;
  bool groupsQueries;
};

Attention read(OpCall& op) {
  const Attention call{op.tensor(0),         op.tensor(1), op.tensor(2),         op.optionalTensor(3),
                       op.symFloat(4) > 0.0, op.flag(5),   op.flag("enable_gqa")};
  const DType dtype = call.query.dtype();
  op.require(call.key.dtype() == dtype && call.value.dtype() == dtype, "dtypes differ: {}, {} and {}", dtype,
             call.key.dtype(), call.value.dtype());
  op.require(call.query.rank() >= 2 && call.key.rank() >= 2 && call.value.rank() >= 2,
             "the query, key and value must have at least 2 dimensions");
  return call;
}

/// The sizes before the last two, after grouped-query attention has repeated the heads.
Dims batchSizes(OpCall& op, const Attention& call, const MetaTensor& operand) {
  Dims sizes = operand.sizes();
  sizes.resize(sizes.size() - 2);
  if (!call.groupsQueries) return sizes;
  const SymInt heads = call.query.size(-3);
  const SymInt own = operand.size(-3);
  if (!own.isSameAs(heads)) {
    op.require(own > 0, "the key and the value must have heads");
    op.require(mod(heads, own) == 0, "{} query heads do not split among {} key or value heads", heads, own);
  }
  sizes.back() = heads;
  return sizes;
}

/// The sizes of the attention weights, `query @ key.mT` with the mask added.
Dims weightSizes(OpCall& op, const Attention& call) {
  op.requireEqual(call.query.size(-1), call.key.size(-1), "the head sizes of the query and the key");
  Dims sizes = broadcastSizes(op, batchSizes(op, call, call.query), batchSizes(op, call, call.key));
  sizes.push_back(call.query.size(-2));
  sizes.push_back(op.requireEqual(call.key.size(-2), call.value.size(-2), "the lengths of the key and the value"));
  if (!call.mask) return sizes;
  // Eager adds the mask in place, except to meta tensors.
  if (op.device().isMeta()) return broadcastSizes(op, sizes, call.mask->sizes());
  op.require(broadcastsTo(call.mask->sizes(), sizes), "a mask of sizes {} does not fit attention weights of sizes {}",
             call.mask->sizes(), sizes);
  return sizes;
}

Dims outputSizes(OpCall& op, const Attention& call, Dims weights) {
  weights.pop_back();
  const SymInt length = weights.back();
  weights.pop_back();
  Dims sizes = broadcastSizes(op, weights, batchSizes(op, call, call.value));
  sizes.push_back(length);
  sizes.push_back(call.value.size(-1));
  return sizes;
}

SymBool hasEmptyOperand(const Attention& call) {
  return (call.query.numel() == 0) | (call.key.numel() == 0) | (call.value.numel() == 0);
}

void requireMathOperands(OpCall& op, const Attention& call) {
  op.require(!call.isCausal || !call.mask, "this call takes a mask or is_causal, not both");
  op.require(op.symFloat(4) <= 1.0, "the dropout probability {} is above 1", op.symFloat(4));
}

/// What every fused kernel needs of its operands' sizes: no broadcasting, but for grouped heads where it has them.
SymBool hasFusedSizes(const Attention& call, bool allowsGroups) {
  const auto& [query, key, value, mask, hasDropout, isCausal, groupsQueries] = call;
  if (query.rank() != 4 || key.rank() != 4 || value.rank() != 4) return false;
  SymBool fits = (query.size(0) == key.size(0)) & (query.size(0) == value.size(0)) & (key.size(1) == value.size(1));
  if (!groupsQueries || !allowsGroups) fits &= query.size(1) == key.size(1);
  return fits;
}

/// Whether the heads are dense, and there is something to attend to. An empty query has no layout to choose.
SymBool hasFusedHeads(const Attention& call) {
  SymBool fits = (call.query.stride(-1) == 1) & (call.key.stride(-1) == 1) & (call.value.stride(-1) == 1);
  if (!call.key.size(-2).isSameAs(call.query.size(-2))) fits &= (call.key.size(-2) != 0) | (call.query.size(-2) == 0);
  if (!call.query.size(-1).isSameAs(call.value.size(-1))) fits &= call.query.size(-1) != 0;
  return fits;
}

SymBool usesCpuFlash(OpCall& op, const Attention& call) {
  const SymBool isCandidate =
      (!call.hasDropout) & hasFusedSizes(call, currentModes().target.torch >= TorchVersion{2, 9});
  if (isCandidate.isFalse() || !isFloating(call.query.dtype())) return false;
  if (call.mask) {
    if (call.mask->requiresGrad()) return false;
    if (call.mask->rank() < 2) op.require(!isCandidate, "the mask must have at least 2 dimensions");
    if (call.mask->rank() != 2 && call.mask->rank() != 4) return false;
  }
  return isCandidate & (call.query.size(-1) == call.value.size(-1)) & hasFusedHeads(call);
}

/// Null if the math path runs, or would give the same result.
MetaTensor fusedOnCpu(OpCall& op, const Attention& call) {
  const SymBool isFlash = usesCpuFlash(op, call);
  if (call.isCausal && call.mask) {
    op.require(isFlash, "this call takes a mask or is_causal, not both");
    return op.newLike(call.query);
  }
  if (call.query.hasCanonicalStrides() || !op.decideLayout(isFlash, kChoice)) return {};
  return op.newLike(call.query);
}

/// Flash attention pads heads to a multiple of 8, and slices the padding off its result.
MetaTensor cudaFlashOutput(OpCall& op, const MetaTensor& query) {
  const SymInt size = query.size(-1);
  if (op.decideLayout(mod(size, 8) == 0, "whether the heads are padded")) return op.newLike(query);
  return narrow(op, constantPad(op, query, {0, mod(-size, 8)}), -1, 0, size);
}

Kernel cudaKernel(OpCall& op, const Attention& call) {
  const DType dtype = call.query.dtype();
  const bool isHalf = dtype == DType::Float16 || dtype == DType::BFloat16;
  if (hasFusedSizes(call, true).isFalse() || (!isHalf && dtype != DType::Float32)) return Kernel::Math;
  const SymInt head = call.query.size(-1);
  const SymInt valueHead = call.value.size(-1);

  if (isHalf && !call.mask) {
    SymBool isFlash = hasFusedSizes(call, true) & hasFusedHeads(call) & (head == valueHead) & (head <= 256);
    if (call.isCausal) isFlash &= call.query.size(-2) == call.key.size(-2);
    if (op.decideLayout(isFlash, kChoice)) return Kernel::Flash;
  }
  const SymInt alignment = isHalf ? 8 : 4;
  SymBool isEfficient =
      hasFusedSizes(call, false) & hasFusedHeads(call) & (mod(head, alignment) == 0) & (mod(valueHead, alignment) == 0);
  if (call.mask) isEfficient &= call.mask->stride(-1) == 1;
  return op.decideLayout(isEfficient, kChoice) ? Kernel::Efficient : Kernel::Math;
}

/// Null if the math path runs.
MetaTensor fusedOnCuda(OpCall& op, const Attention& call, const Dims& sizes) {
  switch (cudaKernel(op, call)) {
  case Kernel::Flash: return cudaFlashOutput(op, call.query);
  case Kernel::Efficient: return newLengthMajor(op, sizes, call.query.dtype());
  default: return {};
  }
}

void kernelChoice(OpCall& op) {
  const Attention call = read(op);
  if (!op.device().isCpu() && !op.device().isCuda())
    op.unsupported(fmt::format("the attention kernels of {} are not known", op.device()));
  auto onCpu = [&] { return op.decideLayout(usesCpuFlash(op, call), kChoice) ? Kernel::Flash : Kernel::Math; };
  op.returns(SymInt(static_cast<int>(op.device().isCpu() ? onCpu() : cudaKernel(op, call))));
}

void scaledDotProductAttention(OpCall& op) {
  const Attention call = read(op);
  const DType dtype = call.query.dtype();
  if (call.mask) {
    const DType own = call.mask->dtype();
    op.require(own == DType::Bool || own == DType::Float32 || own == dtype,
               "the mask must be bool, float32 or {}, not {}", dtype, own);
  }
  // With an empty operand, eager neither checks sizes nor broadcasts them.
  Dims plain = call.query.sizes();
  plain.back() = call.value.size(-1);
  const bool isEmpty = call.query.numel().isSameAs(0) || call.key.numel().isSameAs(0) || call.value.numel().isSameAs(0);
  const Dims sizes = isEmpty ? plain : outputSizes(op, call, weightSizes(op, call));
  if (isEmpty ||
      (!op.proves(areEqual(sizes, plain)) && op.decide(hasEmptyOperand(call), "whether an operand is empty"))) {
    op.returns(op.newContiguous(plain, dtype));
    return;
  }

  MetaTensor fused;
  if (op.device().isCpu())
    fused = fusedOnCpu(op, call);
  else if (op.device().isCuda())
    fused = fusedOnCuda(op, call, sizes);
  else if (!op.device().isMeta())
    op.unsupported(fmt::format("the attention kernels of {} are not known", op.device()));
  if (!fused) requireMathOperands(op, call);
  op.returns(fused ? withSizes(fused, sizes) : op.newContiguous(sizes, dtype));
}

void mathAttention(OpCall& op) {
  const Attention call = read(op);
  requireMathOperands(op, call);
  if (!op.isNone("dropout_mask")) op.unsupported("dropout_mask is for PyTorch's own tests");
  const Dims weights = weightSizes(op, call);
  const DType dtype = call.query.dtype();
  op.returns(op.newContiguous(outputSizes(op, call, weights), dtype), op.newContiguous(weights, dtype));
}

}  // namespace

void registerScaledDotProductRules(RuleTable& rules) {
  const std::string head =
      "(Tensor query, Tensor key, Tensor value, Tensor? attn_mask=None, float dropout_p=0.0, bool is_causal=False, ";
  const std::string tail = "*, float? scale=None, bool enable_gqa=False) -> ";
  rules.add("aten.scaled_dot_product_attention.default", head + tail + "Tensor", scaledDotProductAttention)
      .autocast(CastPolicy::Lower)
      .cost(attentionFlops<>)
      .effects({.isRandom = true, .onlyIf = "dropout_p"});
  rules.add("aten._fused_sdp_choice.default", head + tail + "int", kernelChoice)
      .effects({.isRandom = true, .onlyIf = "dropout_p"});
  rules
      .add("aten._scaled_dot_product_attention_math.default",
           head + "Tensor? dropout_mask=None, " + tail + "(Tensor, Tensor)", mathAttention)
      .autocast(CastPolicy::Unknown)
      .cost(attentionFlops<>)
      .effects({.isRandom = true, .onlyIf = "dropout_p"});
}

}  // namespace metatrace::aten
