// The kernels under CUDA's flash and efficient attention. Their operands are `[batch, length, heads, head size]`. Flash
// attention takes `[tokens, heads, head size]` for sequences of different lengths that are joined end to end.

#include "aten/attention/attention.h"
#include "aten/attention/attention_flops.h"
#include "aten/convolution/spatial.h"
#include "aten/cuda/kernel_memory.h"
#include "unknown_count.h"

namespace metatrace::aten {
namespace {

const MetaTensor& checkedQuery(OpCall& op) {
  requireGpu(op);
  const MetaTensor* starts = op.optionalTensor("cum_seq_q");
  const int64_t rank = starts ? 3 : 4;
  const MetaTensor& query = op.tensor("query");
  const MetaTensor& key = op.tensor("key");
  const MetaTensor& value = op.tensor("value");
  op.require(isFloating(query.dtype()) && key.dtype() == query.dtype() && value.dtype() == query.dtype(),
             "the query, key and value must have one floating dtype");
  op.require(query.rank() == rank, "the query must have {} dimensions, not {}", rank, query.rank());
  op.requireEqual(query.size(-1), key.size(-1), "the head sizes of the query and the key");
  op.requireEqual(withLastSizes(key.sizes(), {value.size(-1)}), value.sizes(), "the key's and value's sizes");
  if (starts)
    op.require(starts->rank() == 1 && starts->dtype() == DType::Int32, "{} is no int32 vector of starts", *starts);
  return query;
}

const MetaTensor& flashQuery(OpCall& op) {
  const MetaTensor& query = checkedQuery(op);
  if (!op.decide(op.tensor("value").size(-1) == query.size(-1), "whether the value has the query's head size"))
    op.unsupported("whether the value may have another head size depends on the kernel");
  return query;
}

void flash(OpCall& op) {
  const MetaTensor& query = flashQuery(op);
  if (op.flag("return_debug_mask")) op.unsupported("the debug mask is for PyTorch's own tests");
  const Dims rows =
      query.rank() == 3 ? Dims{query.size(1), query.size(0)} : Dims{query.size(0), query.size(2), query.size(1)};
  op.returns(op.newLike(query), op.newContiguous(rows, DType::Float32), op.newContiguous({2}, DType::UInt64),
             op.newContiguous({}, DType::UInt64), op.newContiguous({0}, query.dtype()));
}

void flashBackward(OpCall& op) {
  const MetaTensor& query = flashQuery(op);
  requireGradient(op, op.tensor("grad_out"), query.sizes(), query.dtype());
  op.returns(op.newLike(query), op.newLike(op.tensor("key")), op.newLike(op.tensor("value")));
}

void efficientJoined(OpCall& op) {
  const MetaTensor& query = checkedQuery(op);
  if (op.device().isCuda())
    for (const size_t operand : {0, 1, 2})
      op.require(op.tensor(operand).stride(-1) == 1, "the last dimension of {} must be contiguous", op.tensor(operand));
  if (!op.isNone("cu_seqlens_q")) op.unsupported("the longest key that it reports for joined sequences is not known");
  const SymInt rows = op.flag("compute_log_sumexp") ? 32 * ceilDiv(query.size(1), 32) : 0;
  op.returns(op.newContiguous(withLastSizes(query.sizes(), {op.tensor("value").size(-1)}), query.dtype()),
             op.newContiguous({query.size(0), query.size(2), rows}, DType::Float32));
  returnEfficientRandomState(op);
  op.returns(query.size(1), op.tensor("key").size(1));
}

void efficientJoinedBackward(OpCall& op) {
  checkedQuery(op);
  if (op.flag("shared_storage_dqdkdv") || op.flag("bias_requires_grad"))
    op.unsupported("the layout of a shared or a bias's gradient is not known");
  for (const int position : {1, 2, 3})
    op.returns(op.newContiguous(op.tensor(position).sizes(), op.tensor(position).dtype()));
  op.returns(MetaTensor());
}

/// Only packed sequences of several queries, whose keys are not paged, never have their keys split.
void joinedFlashMemory(OpCall& op, cuda::Memory) {
  if (op.isNone("cum_seq_q") || !op.isNone("block_table") ||
      op.decideLayout(op.symInt("max_q") == 1, "whether it decodes"))
    op.unsupported("its partial results are not modelled");
}

/// Half precision is accumulated in a float32 tensor if the heads have over 128 elements.
void joinedEfficientMemory(OpCall& op, cuda::Memory memory) {
  const MetaTensor& output = op.result();
  memory.results({2, 3, 0, 1});
  if (output.dtype() != DType::Float32)
    memory.where(max(op.tensor("query").size(-1), output.size(-1)) > 128).hold(denseBytes(output, DType::Float32));
}

}  // namespace

void registerVariableLengthRules(RuleTable& rules) {
  const std::string window = "*, float? scale=None, SymInt? window_size_left=None, SymInt? window_size_right=None, ";
  const std::string lengths =
      "Tensor? cum_seq_q, Tensor? cum_seq_k, SymInt max_q, SymInt max_k, float dropout_p, bool is_causal, ";
  rules
      .add("aten._flash_attention_forward.default",
           "(Tensor query, Tensor key, Tensor value, " + lengths + "bool return_debug_mask, " + window +
               "Tensor? seqused_k=None, Tensor? alibi_slopes=None, Tensor? block_table=None, int? num_splits=None) -> "
               "(Tensor, Tensor, Tensor, Tensor, Tensor)",
           flash)
      .cost(attentionFlops<1>)
      .effects({.isRandom = true, .onlyIf = "dropout_p"})
      .onCuda(joinedFlashMemory);
  rules
      .add("aten._flash_attention_backward.default",
           "(Tensor grad_out, Tensor query, Tensor key, Tensor value, Tensor out, Tensor logsumexp, " + lengths +
               "Tensor rng_state, Tensor unused, " + window +
               "Tensor? grad_logsumexp=None) -> (Tensor, Tensor, Tensor)",
           flashBackward)
      .cost(attentionBackwardFlops<1>)
      .scratch(notCounted("its accumulators are not modelled"));
  rules
      .add("aten._efficient_attention_forward.default",
           "(Tensor query, Tensor key, Tensor value, Tensor? bias, Tensor? cu_seqlens_q, Tensor? cu_seqlens_k, "
           "SymInt? max_seqlen_q, SymInt? max_seqlen_k, float dropout_p, int custom_mask_type, "
           "bool compute_log_sumexp=False, *, float? scale=None, Tensor? seqlen_k=None, int? window_size=None) -> "
           "(Tensor, Tensor, Tensor, Tensor, SymInt, SymInt)",
           efficientJoined)
      .cost(attentionFlops<1>)
      .effects({.isRandom = true, .onlyIf = "dropout_p"})
      .onCuda(joinedEfficientMemory);
  rules
      .add("aten._efficient_attention_backward.default",
           "(Tensor grad_out_, Tensor query, Tensor key, Tensor value, Tensor? bias, Tensor out, Tensor? cu_seqlens_q, "
           "Tensor? cu_seqlens_k, SymInt max_seqlen_q, SymInt max_seqlen_k, Tensor logsumexp, float dropout_p, "
           "Tensor philox_seed, Tensor philox_offset, int custom_mask_type, bool bias_requires_grad, *, "
           "float? scale=None, int? num_splits_key=None, int? window_size=None, bool shared_storage_dqdkdv=False) -> "
           "(Tensor, Tensor, Tensor, Tensor)",
           efficientJoinedBackward)
      .cost(attentionBackwardFlops<1>)
      .scratch(notCounted("its accumulators are not modelled"));
}

}  // namespace metatrace::aten
