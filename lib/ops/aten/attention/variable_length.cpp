// The kernel under CUDA's flash attention. Its operands are `[batch, length, heads, head size]`, or
// `[tokens, heads, head size]` for sequences of different lengths that are joined end to end.

#include "aten/attention/attention.h"
#include "aten/convolution/spatial.h"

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
  if (!op.decide(value.size(-1) == query.size(-1), "whether the value has the query's head size"))
    op.unsupported("whether the value may have another head size depends on the kernel");
  return query;
}

void flash(OpCall& op) {
  const MetaTensor& query = checkedQuery(op);
  if (op.flag("return_debug_mask")) op.unsupported("the debug mask is for PyTorch's own tests");
  const Dims rows =
      query.rank() == 3 ? Dims{query.size(1), query.size(0)} : Dims{query.size(0), query.size(2), query.size(1)};
  op.returns(op.newLike(query), op.newContiguous(rows, DType::Float32), op.newContiguous({2}, DType::UInt64),
             op.newContiguous({}, DType::UInt64), op.newContiguous({0}, query.dtype()));
}

void flashBackward(OpCall& op) {
  const MetaTensor& query = checkedQuery(op);
  requireGradient(op, op.tensor("grad_out"), query.sizes(), query.dtype());
  op.returns(op.newLike(query), op.newLike(op.tensor("key")), op.newLike(op.tensor("value")));
}

}  // namespace

void registerVariableLengthRules(RuleTable& rules) {
  const std::string window = "*, float? scale=None, SymInt? window_size_left=None, SymInt? window_size_right=None, ";
  const std::string lengths =
      "Tensor? cum_seq_q, Tensor? cum_seq_k, SymInt max_q, SymInt max_k, float dropout_p, bool is_causal, ";
  rules.add("aten._flash_attention_forward.default",
            "(Tensor query, Tensor key, Tensor value, " + lengths + "bool return_debug_mask, " + window +
                "Tensor? seqused_k=None, Tensor? alibi_slopes=None, Tensor? block_table=None, int? num_splits=None) -> "
                "(Tensor, Tensor, Tensor, Tensor, Tensor)",
            flash);
  rules.add("aten._flash_attention_backward.default",
            "(Tensor grad_out, Tensor query, Tensor key, Tensor value, Tensor out, Tensor logsumexp, " + lengths +
                "Tensor rng_state, Tensor unused, " + window +
                "Tensor? grad_logsumexp=None) -> (Tensor, Tensor, Tensor)",
            flashBackward);
}

}  // namespace metatrace::aten
