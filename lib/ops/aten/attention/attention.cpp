#include "aten/attention/attention.h"

#include "aten/families.h"

namespace metatrace::aten {

MetaTensor newLengthMajor(OpCall& op, const Dims& sizes, DType dtype) {
  return op.newDense(sizes, {denseStrides(sizes, sizes.size() == 4 ? Ints{3, 1, 2, 0} : Ints{1, 2, 0})}, dtype);
}

void requireGpu(OpCall& op) {
  op.require(!op.device().isCpu(), "this kernel does not run on the CPU");
  if (!op.device().isCuda() && !op.device().isMeta()) op.unsupported("this kernel is known only on CUDA");
}

void registerAttentionRules(RuleTable& rules) {
  registerAttentionKernelRules(rules);
  registerPackedSequenceRules(rules);
  registerRecurrentKernelRules(rules);
  registerRecurrentRules(rules);
  registerScaledDotProductRules(rules);
  registerTransformerRules(rules);
  registerVariableLengthRules(rules);
}

}  // namespace metatrace::aten
