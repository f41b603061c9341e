// scaled_dot_product_attention. Every kernel gives the same sizes, but each has a layout of its own, so this follows
// eager's choice among them.

#include "aten/attention/attention.h"
#include "aten/attention/attention_flops.h"
#include "aten/attention/attention_steps.h"
#include "aten/convolution/convolution.h"
#include "aten/releases.h"
#include "aten/views.h"
#include "broadcast.h"

#include <llvm/ADT/STLExtras.h>

namespace metatrace::aten {
namespace {

Attention read(OpCall& op) {
  Attention call{op.tensor(0),   op.tensor(1), op.tensor(2),         op.isNone(3) ? MetaTensor() : op.tensor(3),
                 op.symFloat(4), op.flag(5),   op.flag("enable_gqa")};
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
  if (op.device().isMeta()) return broadcastSizes(op, sizes, call.mask.sizes());
  op.require(broadcastsTo(call.mask.sizes(), sizes), "a mask of sizes {} does not fit attention weights of sizes {}",
             call.mask.sizes(), sizes);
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

/// From PyTorch 2.14 on, operands of 3 dimensions become a batch of one, which a fused kernel can take.
bool lacksBatch(const Attention& call) {
  return isTorchSince({2, 14}) && call.query.rank() == 3 && call.key.rank() == 3 && call.value.rank() == 3;
}

template <class AddDimension>
Attention withBatch(Attention call, const AddDimension& addDimension) {
  for (MetaTensor* operand : {&call.query, &call.key, &call.value}) *operand = addDimension(*operand);
  while (call.mask && call.mask.rank() < 4) call.mask = addDimension(call.mask);
  return call;
}

Attention asKernelsSeeIt(OpCall& op, const Attention& call) {
  return lacksBatch(call) ? withBatch(call, [&](const MetaTensor& tensor) { return unsqueeze(op, tensor, 0); }) : call;
}

/// Flash attention pads heads to a multiple of 8, and slices the padding off its result.
MetaTensor cudaFlashOutput(OpCall& op, const MetaTensor& query) {
  const SymInt size = query.size(-1);
  if (op.decideLayout(mod(size, 8) == 0, "whether the heads are padded")) return op.newLike(query);
  return narrow(op, constantPad(op, query, {0, mod(-size, 8)}), -1, 0, size);
}

MetaTensor outputOf(OpCall& op, AttentionKernel kernel, const MetaTensor& query, const Dims& sizes) {
  switch (kernel) {
  case AttentionKernel::Flash: return op.device().isCpu() ? op.newLike(query) : cudaFlashOutput(op, query);
  case AttentionKernel::Cudnn: return newInOrderOf(op, query, sizes);
  case AttentionKernel::Efficient: return newLengthMajor(op, sizes, query.dtype());
  default: return op.newContiguous(sizes, query.dtype());
  }
}

bool haveOneLayout(const MetaTensor& a, const MetaTensor& b) {
  return areEqual(a.strides(), b.strides()).isTrue() &&
         a.meta().hasExactUnitStrides.isSameAs(b.meta().hasExactUnitStrides);
}

/// Which kernel runs is decided only as far as their layouts differ.
MetaTensor chosenOutput(OpCall& op, const KernelChoice& choice, const MetaTensor& query, const Dims& sizes) {
  std::vector<std::pair<MetaTensor, SymBool>> outputs;
  for (const KernelChoice::Candidate& candidate : choice.candidates) {
    const MetaTensor output = outputOf(op, candidate.kernel, query, sizes);
    if (outputs.empty() || !haveOneLayout(outputs.back().first, output)) {
      outputs.emplace_back(output, candidate.takes);
      continue;
    }
    SymBool& takes = outputs.back().second;
    takes = op.proves((!takes) | candidate.takes) ? candidate.takes : takes | candidate.takes;
  }
  const auto chosen = llvm::find_if(llvm::make_range(outputs.begin(), outputs.end() - 1), [&](const auto& entry) {
    return op.decideLayout(entry.second, kWhichAttentionKernel);
  });
  if (choice.mayBeCudnn && !haveOneLayout(chosen->first, outputOf(op, AttentionKernel::Cudnn, query, sizes)))
    throwKernelUnknown();
  return withSizes(chosen->first, sizes);
}

/// What a kernel refuses once it has been picked.
void requireKernelOperands(OpCall& op, const Attention& call, const KernelChoice& choice) {
  for (const auto& [kernel, takes, runs] : choice.candidates) {
    if (kernel == AttentionKernel::Math) {
      if (call.isCausal && call.mask) op.require(!runs, "this call takes a mask or is_causal, not both");
      op.require((!runs) | (call.dropout <= 1.0), "the dropout probability {} is above 1", call.dropout);
    }
    if (kernel == AttentionKernel::Efficient && call.mask && runs.isTrue() && !choice.mayBeCudnn &&
        refusesSince(kOldestTorch))
      op.require(call.mask.dtype() == DType::Bool || call.mask.dtype() == call.query.dtype(),
                 "memory-efficient attention needs a mask of bool or {}, not {}", call.query.dtype(),
                 call.mask.dtype());
  }
}

void kernelChoice(OpCall& op) {
  const KernelChoice choice = attentionKernels(op, asKernelsSeeIt(op, read(op)));
  op.returns(SymInt(static_cast<int>(decideKernel(op, choice))));
}

Dims queryShaped(const Attention& call) {
  Dims sizes = call.query.sizes();
  sizes.back() = call.value.size(-1);
  return sizes;
}

/// The output's sizes, or nothing if an operand is empty. Eager then neither checks sizes nor broadcasts them.
std::optional<Dims> checkedSizes(OpCall& op, const Attention& call) {
  if (call.mask) {
    const DType own = call.mask.dtype();
    op.require(own == DType::Bool || own == DType::Float32 || own == call.query.dtype(),
               "the mask must be bool, float32 or {}, not {}", call.query.dtype(), own);
  }
  if (call.query.numel().isSameAs(0) || call.key.numel().isSameAs(0) || call.value.numel().isSameAs(0))
    return std::nullopt;
  if (refusesSince({2, 14})) op.require(!call.isCausal || !call.mask, "this call takes a mask or is_causal, not both");
  const Dims sizes = outputSizes(op, call, weightSizes(op, call));
  if (!op.proves(areEqual(sizes, queryShaped(call))) && op.decide(hasEmptyOperand(call), "whether an operand is empty"))
    return std::nullopt;
  return sizes;
}

void scaledDotProductAttention(OpCall& op) {
  const Attention given = read(op);
  const Attention call = asKernelsSeeIt(op, given);
  const std::optional<Dims> sizes = checkedSizes(op, call);
  if (!sizes) return op.returns(op.newContiguous(queryShaped(given), given.query.dtype()));
  const KernelChoice choice = attentionKernels(op, call);
  requireKernelOperands(op, call, choice);
  const MetaTensor output = chosenOutput(op, choice, call.query, *sizes);
  op.returns(lacksBatch(given) ? withoutBase(squeeze(op, output, 0)) : output);
}

void scaledDotProductSteps(OpCall& op) {
  const Attention given = read(op);
  if (!checkedSizes(op, asKernelsSeeIt(op, given)))
    return op.returns(isTorchSince({2, 12}) ? emptyAttentionSteps(op, given)
                                            : attentionKernelSteps(op, given, AttentionKernel::Math));
  auto addDimension = [&](const MetaTensor& tensor) { return op.call("aten.unsqueeze.default", {tensor, 0}); };
  const Attention call = lacksBatch(given) ? withBatch(given, addDimension) : given;
  const MetaTensor output = attentionKernelSteps(op, call, decideKernel(op, attentionKernels(op, call)));
  op.returns(lacksBatch(given) ? op.call("aten.squeeze.dim", {output, 0}) : output);
}

void mathAttention(OpCall& op) {
  const Attention call = read(op);
  requireKernelOperands(op, call, {{{AttentionKernel::Math, true, true}}});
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
      .steps(scaledDotProductSteps)
      .autocast(CastPolicy::Lower)
      .cost(attentionFlops<>)
      .effects({.isRandom = true, .onlyIf = "dropout_p"});
  rules.add("aten._fused_sdp_choice.default", head + tail + "int", kernelChoice)
      .effects({.isRandom = true, .onlyIf = "dropout_p"});
  rules
      .add("aten._scaled_dot_product_attention_math.default",
           head + "Tensor? dropout_mask=None, " + tail + "(Tensor, Tensor)", mathAttention)
      .steps([](OpCall& op) { mathAttentionSteps(op, read(op)); })
      .autocast(CastPolicy::Unknown)
      .cost(attentionFlops<>)
      .effects({.isRandom = true, .onlyIf = "dropout_p"});
}

}  // namespace metatrace::aten
