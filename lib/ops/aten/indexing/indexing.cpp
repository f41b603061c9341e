#include "aten/indexing/indexing.h"

#include "aten/families.h"

namespace metatrace::aten {

void requireIndexType(OpCall& op, const MetaTensor& index) {
  op.require(isIndexType(index.dtype()), "indices must be int64 or int32, not {}", index.dtype());
}

void requireInt64(OpCall& op, const MetaTensor& index) {
  op.require(index.dtype() == DType::Int64, "indices must be int64, not {}", index.dtype());
}

void requireSameDType(OpCall& op, const MetaTensor& a, const MetaTensor& b) {
  op.require(a.dtype() == b.dtype(), "dtypes differ: {} and {}", a.dtype(), b.dtype());
}

void requireSeparateDestination(OpCall& op, const TensorList& operands) {
  const MetaTensor* destination = op.destination();
  if (!destination || destination->device().isMeta()) return;
  op.require(!isExpanded(*destination), "the tensor written to is expanded, so its elements share memory");
  auto staysClear = [&](const MetaTensor& a, const MetaTensor& b) {
    return (a.numel() == 0) | !isNonOverlappingAndDense(op.env(), a) |
           ((a.offset() + a.numel()) * itemSize(a.dtype()) <= b.offset() * itemSize(b.dtype()));
  };
  for (const MetaTensor* operand : operands)
    if (operand && operand->sharesStorageWith(*destination))
      op.require(staysClear(*operand, *destination) | staysClear(*destination, *operand),
                 "the tensor written to shares memory with an operand");
}

MetaTensor newUpdated(OpCall& op, const MetaTensor& self) {
  return op.rule().form == Rule::Form::InPlace ? op.newContiguous(self.sizes(), self.dtype()) : op.newLike(self);
}

void registerIndexingRules(RuleTable& rules) {
  registerAdvancedIndexRules(rules);
  registerCountingRules(rules);
  registerEmbeddingRules(rules);
  registerGatherRules(rules);
  registerIndexVectorRules(rules);
  registerJoinRules(rules);
  registerMaskRules(rules);
  registerRearrangeRules(rules);
  registerViewScatterRules(rules);
}

}  // namespace metatrace::aten
