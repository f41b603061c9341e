// Looking up rows of a table, one at a time or summed in bags.

#include "aten/indexing/indexing.h"

namespace metatrace::aten {
namespace {

void requireTable(OpCall& op, const MetaTensor& weight) {
  op.require(weight.rank() == 2, "the weight must have 2 dimensions, not {}", weight.rank());
}

void embedding(OpCall& op) {
  const MetaTensor& weight = op.tensor(0);
  const MetaTensor& indices = op.tensor(1);
  requireTable(op, weight);
  requireIndexType(op, indices);
  if (!op.proves(weight.size(0) != 0))
    op.require((weight.size(0) != 0) | (indices.numel() == 0), "a table with no rows cannot be indexed");
  Dims sizes = indices.sizes();
  sizes.push_back(weight.size(1));
  op.returns(op.newContiguous(sizes, weight.dtype()));
}

void embeddingBackward(OpCall& op) {
  if (op.flag("sparse")) op.unsupported("its result is sparse");
  const MetaTensor& grad = op.tensor(0);
  const MetaTensor& indices = op.tensor(1);
  requireIndexType(op, indices);
  op.requireEqual(grad.numel(), indices.numel() * grad.size(-1), "the elements of the gradient and of the rows read");
  op.returns(op.newContiguous({op.symInt(2), grad.size(-1)}, grad.dtype()));
}

void embeddingRenorm(OpCall& op) {
  requireTable(op, op.tensor(0));
  requireIndexType(op, op.tensor(1));
  op.returns(op.tensor(0));
}

}  // namespace

void registerEmbeddingRules(RuleTable& rules) {
  rules.add("aten.embedding.default",
            "(Tensor weight, Tensor indices, SymInt padding_idx=-1, bool scale_grad_by_freq=False, bool sparse=False) "
            "-> Tensor",
            embedding);
  rules.add("aten.embedding_backward.default",
            "(Tensor grad, Tensor indices, SymInt num_weights, SymInt padding_idx, bool scale_grad_by_freq, "
            "bool sparse) -> Tensor",
            embeddingBackward);
  rules.add("aten.embedding_dense_backward.default",
            "(Tensor grad_output, Tensor indices, SymInt num_weights, SymInt padding_idx, bool scale_grad_by_freq) -> "
            "Tensor",
            embeddingBackward);
  rules.add("aten.embedding_renorm_.default",
            "(Tensor(a!) self, Tensor indices, float max_norm, float norm_type) -> Tensor(a!)", embeddingRenorm);
}

}  // namespace metatrace::aten
