// ONNX's operators, and those of ONNX Runtime.

#include "flops/counter.h"
#include "metatrace/tensor/contents.h"

namespace metatrace::analysis {
namespace onnx {
namespace {

SymInt matrixProduct(const Call& call) {
  const MetaTensor& a = call.tensor(0);
  const bool isTransposed = a.rank() >= 2 && call.flag(call.arg("transA"));
  return 2 * call.result().numel() * a.size(!isTransposed ? -1 : call.flag(call.arg("transBatchA")) ? 0 : -2);
}

/// Each element of the result meets one filter of the weight at that position.
template <size_t kWeight>
SymInt convolution(const Call& call) {
  return 2 * call.result().numel() * productOf(call.tensor(kWeight).sizes(), 1);
}

SymInt transposedConvolution(const Call& call) {
  return 2 * call.tensor(0).numel() * productOf(call.tensor(1).sizes(), 1);
}

SymInt recurrent(const Call& call) {
  return 2 * productOf(call.tensor("X").sizes(), 0, 1) * (call.tensor("W").numel() + call.tensor("R").numel());
}

/// Each key meets every element of the queries, and each value every element of the result.
SymInt attend(const Call& call, SymInt queryElements, SymInt keys) {
  return 2 * keys * (queryElements + call.result().numel());
}

SymInt cachedKeys(const Call& call, std::string_view cache) {
  if (!call.arg("past_sequence_length").isNone()) throw Unsupported("data says how much of its cache is filled");
  return call.arg(cache).isNone() ? 0 : call.tensor(cache).size(-2);
}

SymInt standardAttention(const Call& call) {
  return attend(call, call.tensor("Q").numel(), call.tensor("K").size(-2) + cachedKeys(call, "past_key"));
}

SymInt multiHeadAttention(const Call& call) {
  const MetaTensor& query = call.tensor("query");
  if (call.arg("key").isNone())
    return attend(call, call.result().numel(), query.size(1) + cachedKeys(call, "past_key"));
  const MetaTensor& key = call.tensor("key");
  return attend(call, query.numel(), key.size(key.rank() == 4 ? 2 : 1) + cachedKeys(call, "past_key"));
}

/// One weight projects the input to queries, keys and values.
SymInt projectingAttention(const Call& call) {
  const SymInt rows = productOf(call.tensor(0).sizes(), 0, 1);
  const SymInt queryWidth = floorDiv(call.tensor(1).size(1) - call.result().size(-1), 2);
  return 2 * rows * call.tensor(1).numel() +
         attend(call, rows * queryWidth, call.tensor(0).size(1) + cachedKeys(call, "past"));
}

SymInt groupQueryAttention(const Call& call) {
  const std::span<const SymScalar> total = storedElements(call.tensor("total_sequence_length"));
  if (total.empty()) throw Unsupported("data says how much of its cache is filled");
  return attend(call, call.result().numel(), asInt(total[0]));
}

/// Each row meets the matrices of `k` experts.
SymInt mixtureOfExperts(const Call& call) {
  const bool isPacked = !call.arg("quant_type").isNone();
  if (isPacked && call.arg("quant_type").string() != "int") throw Unsupported("its packing of weights is not modelled");
  SymInt weights = 0;
  for (const std::string layer : {"fc1", "fc2", "fc3"}) {
    if (call.arg(layer + "_experts_weights").isNone()) continue;
    const Arg& own = call.arg(layer + "_expert_weight_bits");
    const int64_t bits = !isPacked ? 8 : call.integer(own.isNone() ? call.arg("expert_weight_bits") : own);
    if (bits < 1) throw Unsupported("its packing of weights is not modelled");
    weights += floorDiv(8 * productOf(call.tensor(layer + "_experts_weights").sizes(), 1), bits);
  }
  return 2 * productOf(call.tensor(0).sizes(), 0, 1) * call.integer(call.arg("k")) * weights;
}

llvm::StringMap<Counter> standardCounters() {
  const std::pair<Counter, llvm::StringRef> rows[] = {
      {[](const Call& call) { return call.tensor(1).rank() == 1 ? 0 : matrixProduct(call); },
       "MatMul"},  // as in PyTorch
      {matrixProduct, "MatMulInteger QLinearMatMul Gemm GroupedMatMul"},
      {[](const Call& call) { return einsumFlops(call, call.arg("inputs")); }, "Einsum"},
      {convolution<1>, "Conv ConvInteger DeformConv CausalConvWithState"},
      {convolution<3>, "QLinearConv"},
      {transposedConvolution, "ConvTranspose"},
      {recurrent, "RNN GRU LSTM"},
      {standardAttention, "Attention"},
      {[](const Call&) -> SymInt { throw Unsupported("its order of products is not modelled"); }, "LinearAttention"},
  };
  return countersByName(rows);
}

llvm::StringMap<Counter> microsoftCounters() {
  const std::pair<Counter, llvm::StringRef> rows[] = {
      {matrixProduct, "FusedMatMul FusedMatMulActivation TransposeMatMul FusedGemm GemmFastGelu QGemm MatMulNBits "
                      "MatMulBnb4 MatMulIntegerToFloat DynamicQuantizeMatMul"},
      {convolution<1>, "FusedConv NhwcConv CausalConvWithState"},
      {convolution<3>, "QLinearConv"},
      {recurrent, "DynamicQuantizeLSTM"},
      {multiHeadAttention, "MultiHeadAttention DecoderMaskedMultiHeadAttention"},
      {projectingAttention, "Attention QAttention"},
      {groupQueryAttention, "GroupQueryAttention"},
      {mixtureOfExperts, "MoE QMoE"},
      {[](const Call&) -> SymInt { throw Unsupported("data says which keys each query meets"); },
       "PackedAttention PackedMultiHeadAttention PagedAttention SparseAttention"},
      {[](const Call&) -> SymInt { throw Unsupported("its order of products is not modelled"); },
       "LinearAttention GatedDeltaNet"},
  };
  return countersByName(rows);
}

}  // namespace
}  // namespace onnx

Counter findOnnxCounter(std::string_view op) {
  static const llvm::StringMap<Counter> standard = onnx::standardCounters();
  static const llvm::StringMap<Counter> microsoft = onnx::microsoftCounters();
  llvm::StringRef name = op;
  if (name.consume_front("onnx.")) return standard.lookup(name.split('.').first);
  return name.consume_front("com.microsoft.") ? microsoft.lookup(name.split('.').first) : nullptr;
}

}  // namespace metatrace::analysis
