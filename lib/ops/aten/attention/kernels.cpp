// The fused attention kernels that decomposed graphs call by name. Operands are `[batch, heads, length, head size]`.

#include "aten/attention/attention.h"
#include "aten/convolution/spatial.h"
#include "aten/normalization/normalization.h"
#include "broadcast.h"

namespace metatrace::aten {
namespace {

/// Checks the operands, and returns the sizes of the output.
Dims checkedOutputSizes(OpCall& op, const MetaTensor* mask) {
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
  for (int64_t dim = 0; dim < 3; ++dim) op.requireEqual(key.size(dim), value.size(dim), "the key's and value's sizes");
  if (mask) {
    const Dims weights = withLastSizes(query.sizes(), {key.size(2)});
    op.require(broadcastsTo(mask->sizes(), weights), "a mask of sizes {} does not fit attention weights of sizes {}",
               mask->sizes(), weights);
  }
  return withLastSizes(query.sizes(), {value.size(3)});
}

void checkCpuFlash(OpCall& op) {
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

void cpuFlashBackward(OpCall& op) {
  checkCpuFlash(op);
  const MetaTensor& query = op.tensor("query");
  requireGradient(op, op.tensor(0), query.sizes(), query.dtype());
  for (const int position : {1, 2, 3}) op.returns(newLengthMajor(op, op.tensor(position).sizes(), query.dtype()));
}

}  // namespace

void registerAttentionKernelRules(RuleTable& rules) {
  rules.add("aten._scaled_dot_product_flash_attention_for_cpu.default",
            "(Tensor query, Tensor key, Tensor value, float dropout_p=0.0, bool is_causal=False, *, "
            "Tensor? attn_mask=None, float? scale=None) -> (Tensor output, Tensor logsumexp)",
            cpuFlash);
  rules.add("aten._scaled_dot_product_flash_attention_for_cpu_backward.default",
            "(Tensor grad_out, Tensor query, Tensor key, Tensor value, Tensor out, Tensor logsumexp, float dropout_p, "
            "bool is_causal, *, Tensor? attn_mask=None, float? scale=None) -> "
            "(Tensor grad_query, Tensor grad_key, Tensor grad_value)",
            cpuFlashBackward);
}

}  // namespace metatrace::aten
