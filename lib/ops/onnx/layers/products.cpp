// Matrix products.

#include "broadcast.h"
#include "equation.h"
#include "onnx/families.h"
#include "onnx/layers/layers.h"

#include <llvm/ADT/STLExtras.h>

namespace metatrace::onnx {
namespace {

MetaTensor newProduct(OpCall& op, const MetaTensor& a, const MetaTensor& b, DType dtype) {
  return newTensor(op, matmulSizes(op, a.sizes(), b.sizes()), dtype);
}

void requireGemmBias(OpCall& op, const MetaTensor* bias, const Dims& sizes) {
  if (bias)
    op.require(broadcastsTo(bias->sizes(), sizes), "a bias of {} does not broadcast to {}", bias->sizes(), sizes);
}

void gemm(OpCall& op) {
  requireSameDType(op, op.tensor(0), op.tensor(1));
  op.returns(newTensor(op, gemmSizes(op, op.tensor(0), op.tensor(1), op.optionalTensor(2)), op.tensor(0).dtype()));
}

void gemmOfAnyRank(OpCall& op) {
  requireSameDType(op, op.tensor(0), op.tensor(1));
  requireRank(op, op.tensor(1), 2, "B");
  auto transposedIf = [&](ArgKey flag, Dims sizes) {
    if (op.flag(flag) && sizes.size() >= 2) std::swap(sizes.back(), sizes[sizes.size() - 2]);
    return sizes;
  };
  const Dims sizes =
      matmulSizes(op, transposedIf("transA", op.tensor(0).sizes()), transposedIf("transB", op.tensor(1).sizes()));
  requireGemmBias(op, op.optionalTensor(2), sizes);
  op.returns(newTensor(op, sizes, op.tensor(0).dtype()));
}

void einsum(OpCall& op) {
  const TensorList operands = op.tensors(0);
  op.require(!operands.empty(), "it has no operand");
  const Equation equation = parseEquation(op, op.string("equation"), operands);
  Dims sizes(equation.axisCount, 1);
  for (size_t i = 0; i < operands.size(); ++i) {
    requireSameDType(op, *operands[0], *operands[i]);
    const Ints& axes = equation.operandAxes[i];
    for (int64_t dim = 0; dim < operands[i]->rank(); ++dim) {
      const int64_t first = llvm::find(axes, axes[dim]) - axes.begin();
      op.requireEqual(operands[i]->size(first), operands[i]->size(dim), "the sizes of a diagonal");
      sizes[axes[dim]] = broadcastSize(op, sizes[axes[dim]], operands[i]->size(dim));
    }
  }
  op.returns(newTensor(op, sizesBetween(sizes, 0, equation.resultRank), operands[0]->dtype()));
}

void determinant(OpCall& op) {
  const MetaTensor& input = op.tensor(0);
  op.require(input.rank() >= 2, "it needs a matrix, not {}", input);
  op.requireEqual(input.size(-1), input.size(-2), "the sides of the matrix");
  op.returns(newTensor(op, sizesBetween(input.sizes(), 0, input.rank() - 2), input.dtype()));
}

void groupedMatMul(OpCall& op) {
  const MetaTensor& input = op.tensor(0);
  const MetaTensor& weights = op.tensor(1);
  const MetaTensor& groups = op.tensor(2);
  requireRank(op, input, 2, "the input");
  requireRank(op, weights, 3, "the weights");
  requireRank(op, groups, 2, "the indices of groups");
  const bool isTransposed = op.flag("transB");
  op.requireEqual(input.size(1), weights.size(isTransposed ? 2 : 1), "inner sizes");
  const SymInt rows = op.requireEqual(input.size(0), groups.size(0), "the numbers of rows");
  op.returns(newTensor(op, {rows, groups.size(1), weights.size(isTransposed ? 1 : 2)}, input.dtype()));
}

SymInt einsumFlops(OpCall& op) {
  const TensorList operands = op.tensors(0);
  return contractionFlops(op, parseEquation(op, op.string("equation"), operands), operands);
}

}  // namespace

Dims matmulSizes(OpCall& op, const Dims& a, const Dims& b) {
  op.require(!a.empty() && !b.empty(), "a scalar cannot be multiplied as a matrix");
  op.requireEqual(a.back(), b[b.size() == 1 ? 0 : b.size() - 2], "inner sizes");
  auto batchOf = [](const Dims& sizes) { return sizesBetween(sizes, 0, std::max<size_t>(sizes.size(), 2) - 2); };
  Dims sizes = broadcastSizes(op, batchOf(a), batchOf(b));
  if (a.size() >= 2) sizes.push_back(a[a.size() - 2]);
  if (b.size() >= 2) sizes.push_back(b.back());
  return sizes;
}

Dims gemmSizes(OpCall& op, const MetaTensor& a, const MetaTensor& b, const MetaTensor* bias) {
  op.require(a.rank() == 2 || a.rank() == 1, "A must be a matrix, not {}", a);
  requireRank(op, b, 2, "B");
  const Dims left = a.rank() == 1 ? Dims{1, a.size(0)} : a.sizes();
  const int rows = op.flag("transA") ? 1 : 0;
  const int columns = op.flag("transB") ? 0 : 1;
  op.requireEqual(left[1 - rows], b.size(1 - columns), "inner sizes");
  Dims sizes{left[rows], b.size(columns)};
  requireGemmBias(op, bias, sizes);
  return sizes;
}

SymInt matmulFlops(OpCall& op) {
  const MetaTensor& a = op.tensor(0);
  const bool isTransposed = a.rank() >= 2 && op.flag("transA");
  return 2 * op.result().numel() * a.size(!isTransposed ? -1 : op.flag("transBatchA") ? 0 : -2);
}

void registerProductRules(RuleTable& rules) {
  rules
      .add("onnx.MatMul.1", "(Tensor A, Tensor B) -> Tensor",
           [](OpCall& op) {
             requireSameDType(op, op.tensor(0), op.tensor(1));
             op.returns(newProduct(op, op.tensor(0), op.tensor(1), op.tensor(0).dtype()));
           })
      .cost(matmulFlops);
  rules
      .add("onnx.MatMulInteger.10",
           "(Tensor A, Tensor B, Tensor? a_zero_point=None, Tensor? b_zero_point=None) -> Tensor",
           [](OpCall& op) { op.returns(newProduct(op, op.tensor(0), op.tensor(1), DType::Int32)); })
      .cost(matmulFlops);
  rules
      .add("onnx.QLinearMatMul.10",
           "(Tensor a, Tensor a_scale, Tensor a_zero_point, Tensor b, Tensor b_scale, Tensor b_zero_point, "
           "Tensor y_scale, Tensor y_zero_point) -> Tensor",
           [](OpCall& op) { op.returns(newProduct(op, op.tensor(0), op.tensor(3), op.tensor(7).dtype())); })
      .cost(matmulFlops);
  constexpr std::string_view kGemm =
      "(Tensor A, Tensor B, Tensor? C=None, *, float alpha=1.0, float beta=1.0, int transA=0, int transB=0) -> Tensor";
  rules.add("onnx.Gemm.7", kGemm, gemm).cost(gemmFlops);
  rules.add("onnx.Gemm.29", kGemm, gemmOfAnyRank).cost(matmulFlops);
  rules.add("onnx.Einsum.12", "(Tensor[] inputs, *, str equation) -> Tensor", einsum).cost(einsumFlops);
  rules.add("onnx.Det.11", "(Tensor X) -> Tensor", determinant);
  rules
      .add("onnx.GroupedMatMul.29",
           "(Tensor input, Tensor weights, Tensor group_indices, Tensor? bias=None, *, int transB=0) -> Tensor",
           groupedMatMul)
      .cost(matmulFlops);
}

}  // namespace metatrace::onnx
