#pragma once

// The FLOPs of attention, which are the same for every kernel. Each query meets each key, whatever a mask hides.

#include "flops.h"

namespace metatrace::aten {

/// The operands are `[..., length, head size]`, or `[batch, length, heads, head size]` if `kLengthDim` is 1.
template <int kLengthDim>
SymInt keysPerQuery(OpCall& op) {
  if (kLengthDim == 1 && !(op.isNone("cum_seq_q") && op.isNone("cu_seqlens_q") && op.isNone("seqused_k") &&
                           op.isNone("seqlen_k") && op.isNone("block_table")))
    op.unsupported("the lengths of its sequences are data");
  return op.tensor("key").size(kLengthDim);
}

/// The scores, and the sums of the values that they weigh.
template <int kLengthDim = -2>
SymInt attentionFlops(OpCall& op) {
  const SymInt scores = rowCount(op.result()) * keysPerQuery<kLengthDim>(op);
  return 2 * scores * (op.tensor("query").size(-1) + op.tensor("value").size(-1));
}

/// A fused kernel computes the scores again, then the gradients of the weights, the values, the queries and the keys.
template <int kLengthDim = -2>
SymInt attentionBackwardFlops(OpCall& op) {
  const SymInt scores = rowCount(op.tensor("query")) * keysPerQuery<kLengthDim>(op);
  return 2 * scores * (3 * op.tensor("query").size(-1) + 2 * op.tensor("value").size(-1));
}

/// Each row of the first operand meets each matrix among the arguments, which may be lists. Vectors are biases.
inline SymInt projectionFlops(OpCall& op, std::initializer_list<ArgKey> weights) {
  SymInt elements = 0;
  for (const ArgKey key : weights)
    forEachTensor({&op.arg(key), 1}, [&](const MetaTensor& weight) {
      if (weight.rank() == 2) elements += weight.numel();
    });
  return 2 * rowCount(op.tensor(0)) * elements;
}

}  // namespace metatrace::aten
