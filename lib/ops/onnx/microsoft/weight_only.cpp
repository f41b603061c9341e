// Operators that have quantized weights and give floats.

#include "onnx/layers/layers.h"
#include "onnx/microsoft/microsoft.h"
#include "traffic.h"

namespace metatrace::onnx::microsoft {
namespace {

void matMulNBits(OpCall& op) {
  const MetaTensor& a = op.tensor("A");
  const SymInt inner = op.symInt("K");
  const SymInt columns = op.symInt("N");
  const SymInt blockSize = positiveAttribute(op, "block_size");
  if (!op.flag("weight_prepacked")) requireRank(op, op.tensor("B"), 3, "B");
  // Empty weights stand for zeros, and prepacked ones have a layout of their own.
  if (!op.flag("weight_prepacked") && !op.decide(op.tensor("B").numel() == 0, "whether the weights are left out")) {
    const SymInt blocks = ceilDiv(inner, blockSize);
    requireOperandSizes(op, "B", {columns, blocks, ceilDiv(blockSize * positiveAttribute(op, "bits"), 8)});
    requireOperandCount(op, "scales", columns * blocks);
  }
  requireOperandSizes(op, "bias", {columns});
  op.returns(newTensor(op, matmulSizes(op, a.sizes(), {inner, columns}), a.dtype()));
}

void matMulBnb4(OpCall& op) {
  const MetaTensor& a = op.tensor("A");
  Dims weights = {op.symInt("K"), op.symInt("N")};
  if (!op.flag("transB")) std::swap(weights[0], weights[1]);
  op.returns(newTensor(op, matmulSizes(op, a.sizes(), weights), a.dtype()));
}

void matMulIntegerToFloat(OpCall& op) {
  const MetaTensor& b = op.tensor("B");
  const Dims sizes = matmulSizes(op, op.tensor("A").sizes(), b.sizes());
  requireOperandCount(op, "bias", b.rank() > 1 ? b.size(-1) : 1);
  op.returns(newTensor(op, sizes, op.tensor("b_scale").dtype()));
}

/// An index out of range gives zeros, so indices need no guard.
void gatherBlockQuantized(OpCall& op) {
  const MetaTensor& data = op.tensor("data");
  const int64_t axis = axisIn(op, op.integer("gather_axis"), data.rank());
  const int64_t blockAxis = axisIn(op, op.integer("quantize_axis"), data.rank());
  Dims unpacked = data.sizes();
  if (data.dtype() == DType::UInt8) {
    const int64_t bits = op.integer("bits");
    if (bits != 2 && bits != 4 && bits != 8) op.fail("bits must be 2, 4 or 8, not {}", bits);
    if (axis != 0 || blockAxis != data.rank() - 1)
      op.fail("bytes are gathered along the first axis and quantized along the last");
    unpacked.back() *= 8 / bits;
  }
  if (isInteger(data.dtype())) {
    Dims blocks = unpacked;
    blocks[blockAxis] = ceilDiv(blocks[blockAxis], positiveAttribute(op, "block_size"));
    requireOperandSizes(op, "scales", blocks);
  }
  Dims sizes = sizesBetween(unpacked, 0, axis);
  sizes.append(op.tensor("indices").sizes());
  sizes.append(sizesBetween(unpacked, axis + 1, unpacked.size()));
  op.returns(newTensor(op, sizes, op.tensor("scales").dtype()));
}

/// It reads the packed numbers that it returns, and the scale and zero point of each block of them.
SymInt blockGatherReads(OpCall& op) {
  const SymInt numbers = op.result().numel();
  const SymInt blocks = ceilDiv(numbers, positiveAttribute(op, "block_size"));
  const SymInt packed = min(distinctBytes(op.tensor("data")), ceilDiv(numbers * op.integer("bits"), 8));
  return packed + distinctBytes(op.tensor("indices")) + bytesAmong(op.tensor("scales"), blocks) +
         (op.isNone("zero_points") ? 0 : bytesAmong(op.tensor("zero_points"), blocks));
}

}  // namespace

void registerWeightOnlyRules(RuleTable& rules) {
  addRule(rules, "MatMulNBits",
          "(Tensor A, Tensor B, Tensor scales, Tensor? zero_points=None, Tensor? g_idx=None, "
          "Tensor? bias=None, *, int K, int N, int accuracy_level=0, int bits=4, int block_size, "
          "int weight_prepacked=0) -> Tensor",
          matMulNBits)
      .cost(productFlops<0>);
  addRule(rules, "MatMulBnb4",
          "(Tensor A, Tensor B, Tensor absmax, *, int K, int N, int block_size, int quant_type, "
          "int training_mode=0, int transB=1) -> Tensor",
          matMulBnb4)
      .cost(productFlops<0>);
  addRule(rules, "GatherBlockQuantized",
          "(Tensor data, Tensor indices, Tensor scales, Tensor? zero_points=None, *, int bits=4, "
          "int block_size=128, int gather_axis=0, int quantize_axis=1) -> Tensor",
          gatherBlockQuantized)
      .traffic(blockGatherReads);
  addRule(rules, "MatMulIntegerToFloat",
          "(Tensor A, Tensor B, Tensor a_scale, Tensor b_scale, Tensor? a_zero_point=None, "
          "Tensor? b_zero_point=None, Tensor? bias=None) -> Tensor",
          matMulIntegerToFloat)
      .cost(productFlops<0>);
  addRule(rules, "DynamicQuantizeMatMul",
          "(Tensor A, Tensor B, Tensor b_scale, Tensor? b_zero_point=None, Tensor? bias=None) -> Tensor",
          matMulIntegerToFloat)
      .cost(productFlops<0>);
  addRule(rules, "DynamicQuantizeLSTM",
          fmt::format("(Tensor X, Tensor W, Tensor R, Tensor? B, Tensor? sequence_lens, Tensor? initial_h, "
                      "Tensor? initial_c, Tensor? P, Tensor W_scale, Tensor W_zero_point, Tensor R_scale, "
                      "Tensor R_zero_point, *, {}, int input_forget=0) -> (Tensor, Tensor, Tensor)",
                      kRecurrentAttributes),
          [](OpCall& op) { recurrentLayer(op, RecurrentCell::Lstm, /*hasSwappedWeights=*/true); })
      .cost(recurrentFlops);
}

}  // namespace metatrace::onnx::microsoft
