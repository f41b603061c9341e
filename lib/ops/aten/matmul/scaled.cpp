// Products of 8-bit and 4-bit floats, with scales for the whole, for each row or for each block.

#include "aten/matmul/cuda_memory.h"
#include "aten/matmul/matmul.h"
#include "flops.h"

namespace metatrace::aten {
namespace {

void scaledMm(OpCall& op) {
  const MetaTensor& a = op.tensor(0);
  const MetaTensor& b = op.tensor(1);
  for (const MetaTensor* factor : {&a, &b}) {
    requireRank(op, *factor, 2);
    op.require(isFloating(factor->dtype()) && itemSize(factor->dtype()) == 1, "{} holds no 8-bit floats", *factor);
  }
  if (!op.integers("contraction_dim").empty()) op.unsupported("contraction_dim is not modelled");
  op.requireEqual(a.size(1), b.size(0), "inner sizes");
  if (const MetaTensor* bias = op.optionalTensor("bias"))
    op.requireEqual(bias->numel(), b.size(1), "the numbers of biases and of columns");
  if (op.device().isCuda())
    for (const SymInt size : b.sizes())
      op.require(mod(size, 16) == 0, "on CUDA the size {} must be a multiple of 16", size);
  if (op.device().isCuda() && currentModes().target.gpu().computeCapability == 90)
    op.require((a.numel() * b.numel() == 0) | (((a.stride(0) != 1) | (a.size(0) == 1)) & (b.stride(1) != 1)),
               "this GPU multiplies only a row-major matrix by a column-major one");
  const DType dtype = op.optionalDType("out_dtype").value_or((op.destination() ? *op.destination() : a).dtype());
  op.returns(op.newContiguous({a.size(0), b.size(1)}, dtype));
}

SymInt scaledMmFlops(OpCall& op) { return numbersPerElement(op.tensor(0)) * productFlops<0>(op); }

}  // namespace

void registerScaledRules(RuleTable& rules) {
  rules
      .add("aten._scaled_mm.default",
           "(Tensor self, Tensor mat2, Tensor scale_a, Tensor scale_b, Tensor? bias=None, Tensor? scale_result=None, "
           "ScalarType? out_dtype=None, bool use_fast_accum=False) -> Tensor",
           scaledMm)
      .out()
      .cost(scaledMmFlops)
      .onCuda(cuda::scaledProductMemory);
  rules
      .add("aten._scaled_mm_v2.default",
           "(Tensor self, Tensor mat2, Tensor[] scale_a, int[] recipe_a, int[] swizzle_a, Tensor[] scale_b, int[] "
           "recipe_b, int[] swizzle_b, Tensor? bias, ScalarType? out_dtype, int[] contraction_dim=[], bool "
           "use_fast_accum=False) -> Tensor",
           scaledMm)
      .out()
      .cost(scaledMmFlops)
      .onCuda(cuda::scaledProductMemory);
}

}  // namespace metatrace::aten
