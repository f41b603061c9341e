// The fused attention kernels that decomposed graphs call by name. Operands are `[batch, heads, length, head size]`.

#include "aten/attention/attention.h"
#include "aten/attention/attention_flops.h"
#include "aten/attention/cuda_memory.h"
#include "aten/convolution/spatial.h"
#include "aten/normalization/normalization.h"
#include "aten/scratch.h"
#include "aten/views.h"
#include "broadcast.h"

namespace metatrace::aten {
namespace {

/// Checks the operands, and returns the sizes of the output. With `groupsApart`, the key and the value may differ in
/// their numbers of heads.
Dims checkedOutputSizes(OpCall& op, const MetaTensor* mask, bool groupsApart = false) {
  const MetaTensor& query = op.tensor("query");
  const MetaTensor& key = op.tensor("key");
  const MetaTensor& value = op.tensor("value");
  const DType dtype = query.dtype();
  op.require(isFloating(dtype), "the query must be floating, not {}", dtype);
  op.require(key.dtype() == dtype && value.dtype() == dtype, "dtypes differ: {}, {} and {}", dtype, key.dtype(),
             value.dtype());
  op.require(query.rank() == 4 && key.rank() == 4 && value.rank() == 4,
             "the query, key and value must have 4 dimensions");
  op.requireEqual(query.size(0), key.size(0), "batch sizes");
  op.requireEqual(query.size(3), key.size(3), "the head sizes of the query and the key");
  for (const int64_t dim : {0, 2}) op.requireEqual(key.size(dim), value.size(dim), "the key's and value's sizes");
  if (!groupsApart) op.requireEqual(key.size(1), value.size(1), "the key's and value's sizes");
  if (mask) {
    const Dims weights = withLastSizes(query.sizes(), {key.size(2)});
    op.require(broadcastsTo(mask->sizes(), weights), "a mask of sizes {} does not fit attention weights of sizes {}",
               mask->sizes(), weights);
  }
  return withLastSizes(query.sizes(), {value.size(3)});
}

void checkCpuFlash(OpCall& op) {
  op.require(!op.device().isCuda(), "this kernel does not run on CUDA");
  const MetaTensor& query = op.tensor("query");
  const MetaTensor* mask = op.optionalTensor("attn_mask");
  op.requireEqual(checkedOutputSizes(op, mask).back(), query.size(3), "the head sizes of the value and the query");
  op.require(op.symFloat("dropout_p") == 0.0, "this kernel has no dropout");
  if (!mask) return;
  op.require(mask->dtype() == DType::Float32 || mask->dtype() == query.dtype(),
             "the mask must be float32 or {}, not {}", query.dtype(), mask->dtype());
  op.require(mask->rank() == 2 || mask->rank() == 4, "the mask must have 2 or 4 dimensions, not {}", mask->rank());
}

void cpuFlash(OpCall& op) {
  checkCpuFlash(op);
  const MetaTensor& query = op.tensor(0);
  op.returns(op.newLike(query),
             newLengthMajor(op, {query.size(0), query.size(1), query.size(2)}, accumulationType(query.dtype())));
}

/// Returns the gradients of the query, the key and the value, which follow the output's gradient as arguments.
void returnLengthMajorGradients(OpCall& op) {
  for (const int position : {1, 2, 3})
    op.returns(newLengthMajor(op, op.tensor(position).sizes(), op.tensor(position).dtype()));
}

void cpuFlashBackward(OpCall& op) {
  checkCpuFlash(op);
  const MetaTensor& query = op.tensor("query");
  requireGradient(op, op.tensor(0), query.sizes(), query.dtype());
  const DType saved = accumulationType(query.dtype());
  op.require(op.tensor("logsumexp").dtype() == saved || op.device().isMeta(), "logsumexp must be {}", saved);
  returnLengthMajorGradients(op);
}

/// The block of queries and keys whose scores a thread of the CPU's kernel holds at a time.
struct Tile {
  explicit Tile(OpCall& op) : dtype(op.tensor("query").dtype()) {
    const SymInt length = op.tensor("query").size(2);
    queries = select(length >= 768, 256, select(length >= 192, 64, min(length, 32)));
    scores = queries * min(op.tensor("key").size(2), 512);
  }

  int64_t sumBytes() const { return itemSize(accumulationType(dtype)); }
  /// Half precision also keeps the scores in its own dtype, for the next product.
  int64_t scoreBytes() const { return sumBytes() + (accumulationType(dtype) == dtype ? 0 : itemSize(dtype)); }

  DType dtype;
  SymInt queries, scores;
};

/// The CPU's kernels read a row of the mask as a vector, or as one number.
SymInt maskCopyBytes(OpCall& op) {
  const MetaTensor* mask = op.optionalTensor("attn_mask");
  return mask ? select((mask->stride(-1) > 1) & (mask->size(-1) > 1), denseBytes(*mask), 0) : 0;
}

/// For each query a thread also keeps the largest score, the sum and a row of the output.
SymInt cpuFlashScratch(OpCall& op) {
  const Tile tile(op);
  const SymInt rows = tile.queries * (op.tensor("query").size(3) + 2);
  return maskCopyBytes(op) + currentModes().target.threads * (tile.scores * tile.scoreBytes() + rows * tile.sumBytes());
}

/// A thread holds the scores and their gradients.
SymInt cpuFlashBackwardScratch(OpCall& op) {
  const Tile tile(op);
  return contiguousCopyBytes(transpose(op, op.tensor("grad_out"), 1, 2)) + maskCopyBytes(op) +
         currentModes().target.threads * 2 * tile.scores * tile.scoreBytes() + tile.queries * tile.sumBytes();
}

void cudaFlash(OpCall& op) {
  requireGpu(op);
  const MetaTensor& query = op.tensor(0);
  op.requireEqual(checkedOutputSizes(op, nullptr).back(), query.size(3), "the head sizes of the value and the query");
  if (op.flag("return_debug_mask")) op.unsupported("the debug mask is for PyTorch's own tests");
  op.returns(op.newLike(query), op.newContiguous({query.size(0), query.size(1), query.size(2)}, DType::Float32));
  op.returns(MetaTensor(), MetaTensor(), query.size(2), op.tensor(1).size(2));
  op.returns(op.newContiguous({2}, DType::UInt64), op.newContiguous({}, DType::UInt64),
             op.newContiguous({0}, query.dtype()));
}

/// Serves flash and cuDNN attention, whose gradients are laid out as the operands are.
void backwardInKind(OpCall& op) {
  requireGpu(op);
  requireGradient(op, op.tensor(0), checkedOutputSizes(op, nullptr, true), op.tensor("query").dtype());
  for (const int position : {1, 2, 3}) op.returns(op.newLike(op.tensor(position)));
}

void efficient(OpCall& op) {
  requireGpu(op);
  const Dims sizes = checkedOutputSizes(op, op.optionalTensor("attn_bias"));
  const SymInt rows = op.flag("compute_log_sumexp") ? 32 * ceilDiv(sizes[2], 32) : 0;
  op.returns(newLengthMajor(op, sizes, op.tensor(0).dtype()),
             op.newContiguous({sizes[0], sizes[1], rows}, DType::Float32));
  returnEfficientRandomState(op);
}

void efficientBackward(OpCall& op) {
  requireGpu(op);
  const MetaTensor* bias = op.optionalTensor("attn_bias");
  requireGradient(op, op.tensor(0), checkedOutputSizes(op, bias), op.tensor("query").dtype());
  returnLengthMajorGradients(op);
  const SymInt wantsBias = exactList(op, "grad_input_mask", 4, "grad_input_mask").back();
  if (!bias || !op.decide(wantsBias != 0, "whether a gradient is asked for")) {
    op.returns(MetaTensor());
    return;
  }
  // The rows of the bias's gradient are aligned to 16 elements.
  const Dims aligned = withLastSizes(bias->sizes(), {16 * ceilDiv(bias->size(-1), 16)});
  op.returns(narrow(op, op.newContiguous(aligned, bias->dtype()), -1, 0, bias->size(-1)));
}

void cudnnAttention(OpCall& op) {
  requireGpu(op);
  const Dims sizes = checkedOutputSizes(op, op.optionalTensor("attn_bias"), true);
  const bool keepsSums = op.flag("compute_log_sumexp") || op.device().isMeta();
  op.returns(newInOrderOf(op, op.tensor(0), sizes),
             keepsSums ? op.newContiguous(withLastSizes(sizes, {1}), DType::Float32) : MetaTensor());
  op.returns(MetaTensor(), MetaTensor(), sizes[2], op.tensor(1).size(2));
  op.returns(op.newContiguous({}, DType::Int64), op.newContiguous({}, DType::Int64), MetaTensor());
}

}  // namespace

void registerAttentionKernelRules(RuleTable& rules) {
  rules
      .add("aten._scaled_dot_product_flash_attention_for_cpu.default",
           "(Tensor query, Tensor key, Tensor value, float dropout_p=0.0, bool is_causal=False, *, "
           "Tensor? attn_mask=None, float? scale=None) -> (Tensor output, Tensor logsumexp)",
           cpuFlash)
      .scratch(onCpu(cpuFlashScratch))
      .cost(attentionFlops<>)
      .effects({.isRandom = true, .onlyIf = "dropout_p"});
  rules
      .add("aten._scaled_dot_product_flash_attention_for_cpu_backward.default",
           "(Tensor grad_out, Tensor query, Tensor key, Tensor value, Tensor out, Tensor logsumexp, float dropout_p, "
           "bool is_causal, *, Tensor? attn_mask=None, float? scale=None) -> "
           "(Tensor grad_query, Tensor grad_key, Tensor grad_value)",
           cpuFlashBackward)
      .scratch(onCpu(cpuFlashBackwardScratch))
      .cost(attentionBackwardFlops<>);
  rules
      .add("aten._scaled_dot_product_flash_attention.default",
           "(Tensor query, Tensor key, Tensor value, float dropout_p=0.0, bool is_causal=False, bool "
           "return_debug_mask=False, *, float? scale=None) -> (Tensor output, Tensor logsumexp, Tensor cum_seq_q, "
           "Tensor cum_seq_k, SymInt max_q, SymInt max_k, Tensor rng_state, Tensor unused, Tensor debug_attn_mask)",
           cudaFlash)
      .autocast(CastPolicy::None, CastPolicy::Lower)
      .cost(attentionFlops<>)
      .effects({.isRandom = true, .onlyIf = "dropout_p"})
      .onCuda(cuda::flashMemory);
  rules
      .add("aten._scaled_dot_product_flash_attention_backward.default",
           "(Tensor grad_out, Tensor query, Tensor key, Tensor value, Tensor out, Tensor logsumexp, Tensor? cum_seq_q, "
           "Tensor? cum_seq_k, SymInt max_q, SymInt max_k, float dropout_p, bool is_causal, Tensor philox_seed, Tensor "
           "philox_offset, *, float? scale=None) -> (Tensor grad_query, Tensor grad_key, Tensor grad_value)",
           backwardInKind)
      .cost(attentionBackwardFlops<>)
      .onCuda(cuda::flashBackwardMemory);
  rules
      .add("aten._scaled_dot_product_efficient_attention.default",
           "(Tensor query, Tensor key, Tensor value, Tensor? attn_bias, bool compute_log_sumexp, float dropout_p=0.0, "
           "bool is_causal=False, *, float? scale=None) -> (Tensor output, Tensor log_sumexp, Tensor philox_seed, "
           "Tensor philox_offset)",
           efficient)

      .cost(attentionFlops<>)
      .effects({.isRandom = true, .onlyIf = "dropout_p"})
      .onCuda(cuda::efficientMemory);
  rules
      .add("aten._scaled_dot_product_efficient_attention_backward.default",
           "(Tensor grad_out_, Tensor query, Tensor key, Tensor value, Tensor? attn_bias, Tensor out, Tensor "
           "logsumexp, Tensor philox_seed, Tensor philox_offset, float dropout_p, bool[4] grad_input_mask, bool "
           "is_causal=False, *, float? scale=None) -> (Tensor, Tensor, Tensor, Tensor)",
           efficientBackward)
      .cost(attentionBackwardFlops<>)
      .effects({.isRandom = true, .onlyIf = "dropout_p"})
      .onCuda(cuda::efficientBackwardMemory);
  rules
      .add("aten._scaled_dot_product_cudnn_attention.default",
           "(Tensor query, Tensor key, Tensor value, Tensor? attn_bias, bool compute_log_sumexp, float dropout_p=0.0, "
           "bool is_causal=False, bool return_debug_mask=False, *, float? scale=None) -> (Tensor output, Tensor "
           "logsumexp, Tensor cum_seq_q, Tensor cum_seq_k, SymInt max_q, SymInt max_k, Tensor philox_seed, Tensor "
           "philox_offset, Tensor debug_attn_mask)",
           cudnnAttention)
      .cost(attentionFlops<>)
      .effects({.isRandom = true, .onlyIf = "dropout_p"})
      .onCuda(cuda::cudnnAttentionMemory);
  rules
      .add("aten._scaled_dot_product_cudnn_attention_backward.default",
           "(Tensor grad_out, Tensor query, Tensor key, Tensor value, Tensor out, Tensor logsumexp, Tensor "
           "philox_seed, Tensor philox_offset, Tensor? attn_bias, Tensor? cum_seq_q, Tensor? cum_seq_k, SymInt max_q, "
           "SymInt max_k, float dropout_p, bool is_causal, *, float? scale=None) -> (Tensor, Tensor, Tensor)",
           backwardInKind)
      .cost(attentionBackwardFlops<>)
      .effects({.isRandom = true, .onlyIf = "dropout_p"})
      .onCuda(cuda::cudnnAttentionBackwardMemory);
}

}  // namespace metatrace::aten
