#include "aten/matmul/cuda_memory.h"

#include "aten/cuda/cublas.h"
#include "aten/matmul/matmul.h"
#include "aten/releases.h"

namespace metatrace::aten::cuda {
namespace {

/// cuBLASLt adds one contiguous row to every row of the product, or a whole matrix of half precision.
SymBool addsWithCublasLt(OpCall& op) {
  const MetaTensor& bias = op.tensor(0);
  const MetaTensor& right = op.tensor(2);
  const Arg& beta = op.arg("beta");
  if (op.tensor(1).rank() != 2 || right.rank() != 2 || bias.rank() == 0 || !isFloating(right.dtype()) ||
      op.result().sharesStorageWith(bias) || beta.kind() == Arg::Kind::Complex)
    return false;
  SymBool adds = (beta.symFloat() == 1.0) & (bias.numel() == right.size(1)) & isContiguous(bias);
  if (isReducedFloating(right.dtype()) && bias.rank() == 2)
    adds |= (beta.symFloat() != 0.0) & (bias.size(0) == op.tensor(1).size(0)) & (bias.stride(1) == 1) & suitsBlas(bias);
  return adds & (bias.size(-1) == right.size(1)) & (right.size(0) > 1) & (right.size(1) > 1);
}

/// PyTorch ships a kernel for batches of outer products. Where Triton can compile one, others need no workspace either.
SymBool hasOuterProductKernel(const MetaTensor& left, const MetaTensor& right) {
  const int capability = gpu().computeCapability;
  if (left.rank() != 3 || !isTorchSince({2, 16}) || (capability != 90 && capability != 100) ||
      (left.dtype() != DType::Float32 && left.dtype() != DType::BFloat16))
    return false;
  return (left.size(2) == 1) & (right.size(2) >= 128) & (left.stride(1) == 1) & (right.stride(2) == 1);
}

SymInt factorCopyBytes(const MetaTensor& factor) {
  if (factor.hasCanonicalStrides()) return 0;
  const SymBool isTaken = factor.rank() == 1 ? (factor.stride(0) != 0) | (factor.size(0) == 1) : suitsBlas(factor);
  return select(isTaken, 0, denseBytes(factor));
}

/// cuBLAS conjugates only a matrix that it also transposes, which is one that is laid out otherwise than the result.
SymInt resolvedFactorBytes(const MetaTensor& factor, const MetaTensor& result) {
  if (!factor.isConj() || factor.rank() < 2 || result.rank() < 2) return factorCopyBytes(factor);
  const SymBool isAlike =
      ((factor.stride(-1) == 1) & (result.stride(-1) == 1)) | ((factor.stride(-2) == 1) & (result.stride(-2) == 1));
  return select(isAlike, denseBytes(factor), factorCopyBytes(factor));
}

}  // namespace

void dotMemory(OpCall& op, Memory memory) { useCublas(memory.where(op.tensor(0).numel() != 0)); }

AllocationFunction productMemory(size_t first) {
  return [first](OpCall& op, Memory all) {
    const MetaTensor& left = op.tensor(first);
    const MetaTensor& right = op.tensor(first + 1);
    if (first == 0 && left.rank() == 3 && (left.isConj() || right.isConj())) {
      // `bmm` resolves conjugated factors once before it has a result, and drops those copies.
      {
        const Memory::Block copies[] = {all.where(left.isConj()).take(denseBytes(left)),
                                        all.where(right.isConj()).take(denseBytes(right))};
      }
      all.result();
    }
    SymBool callsBlas = (left.numel() != 0) & (right.numel() != 0);
    if (first == 0) callsBlas &= !hasOuterProductKernel(left, right);
    const Memory memory = all.where(op.proves(callsBlas) ? true : callsBlas);
    // cuBLAS is column-major, so the right factor is its first.
    memory.hold(resolvedFactorBytes(right, op.result()));
    memory.hold(resolvedFactorBytes(left, op.result()));
    const SymBool isFused = first == 1 ? addsWithCublasLt(op) : false;
    useCublasLt(memory.where(isFused));
    useCublas(memory.where(!isFused));
  };
}

void trilinearMemory(OpCall& op, Memory memory) {
  for (size_t operand = 0; operand < 3; ++operand)
    if (!op.proves(contiguousCopyBytes(op.tensor(operand)) == 0))
      op.unsupported("its copies of strided operands are not modelled");
  for (const SymInt bytes : trilinearProductBytes(op)) {
    memory.hold(bytes);
    useCublas(memory);
  }
}

void scaledProductMemory(OpCall&, Memory memory) { useCublasLt(memory); }

void groupedProductMemory(OpCall& op, Memory memory) {
  const int capability = gpu().computeCapability;
  // Elsewhere each group is a product of its own, and they all get the same block.
  if (op.tensor(0).dtype() != DType::BFloat16 || (capability != 90 && capability != 100)) return useCublas(memory);
  // CUTLASS takes three pointers, three strides and three sizes for each group, and descriptors for each
  // multiprocessor.
  const SymInt groups = op.tensor(op.isNone("offs") ? ArgKey(0) : "offs").size(0);
  memory.hold(3 * 8 * roundUp(groups, 2) + 3 * (8 + 4) * groups);
  memory.hold(gpu().multiprocessors * (capability == 90 ? 512 : 5376));
}

void productLoopMemory(OpCall& op, Memory memory) {
  forEachTensor(op.args(), [&](const MetaTensor& operand) {
    if (operand.rank() > 1 && !op.decideLayout(factorCopyBytes(operand) == 0, "whether cuBLAS takes a factor"))
      op.unsupported("its copies of strided operands are not modelled");
  });
  useCublas(memory.where(op.tensor(0).numel() != 0));
}

}  // namespace metatrace::aten::cuda
