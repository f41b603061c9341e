// PyTorch's operators. A composite one costs what the matrix products that eager makes of it do.

#include "flops/counter.h"

#include <llvm/ADT/STLExtras.h>

namespace metatrace::analysis {
namespace {

/// Each element of the result sums over the last dimension of the operand at that position.
template <size_t kFirst>
SymInt matrixProduct(const Call& call) {
  return 2 * call.result().numel() * call.tensor(kFirst).size(-1);
}

SymInt summedProducts(const Call& call) { return 2 * call.tensor(1).numel() * call.tensor(2).size(-1); }

/// PyTorch counts no product with a vector on the right.
SymInt matmul(const Call& call) { return call.tensor(1).rank() == 1 ? 0 : matrixProduct<0>(call); }

/// Where both operands are matrices, the groups share the inner dimension.
SymInt groupedProduct(const Call& call) {
  const bool splitsInner = call.tensor(0).rank() == 2 && call.tensor(1).rank() == 2;
  return splitsInner ? 2 * call.tensor(0).numel() * call.tensor(1).size(-1) : matrixProduct<0>(call);
}

SymInt manyProducts(const Call& call) {
  SymInt total = 0;
  for (const auto& [a, b] : llvm::zip(call.tensors(call.node().args[0]), call.tensors(call.node().args[1])))
    total += 2 * a->numel() * b->size(-1);
  return total;
}

SymInt tensordot(const Call& call) {
  if (call.result().rank() == 0) return 0;
  SymInt inner = 1;
  for (const auto& [a, b] : llvm::zip(call.node().args[2].list(), call.node().args[3].list()))
    inner *= min(call.tensor(0).size(call.integer(a)), call.tensor(1).size(call.integer(b)));
  return 2 * call.result().numel() * inner;
}

SymInt inner(const Call& call) {
  return call.tensor(0).rank() == 0 || call.tensor(1).rank() == 0 || call.result().rank() == 0 ? 0
                                                                                               : matrixProduct<0>(call);
}

/// The whole kernel is applied once at each place of `image`, which may lack its batch.
SymInt applied(const MetaTensor& weight, const MetaTensor& image) {
  const size_t channelDim = image.rank() - weight.rank() + 1;
  return 2 * weight.numel() * productOf(image.sizes(), channelDim + 1) * (channelDim == 0 ? 1 : image.size(0));
}

SymInt convolution(const Call& call) {
  const bool isTransposed = call.flag(call.arg("transposed")) || llvm::StringRef(call.node().op).contains("transpose");
  return applied(call.tensor("weight"), isTransposed ? call.tensor(0) : call.result());
}

/// PyTorch counts the weight's gradient as if there were one group.
SymInt convolutionBackward(const Call& call) {
  const SymInt once = applied(call.tensor("weight"), call.tensor(call.flag(call.arg("transposed")) ? 1 : 0));
  const std::span<const Arg> mask = call.arg("output_mask").list();
  return once * ((call.flag(mask[0]) ? 1 : 0) + (call.flag(mask[1]) ? call.integer(call.arg("groups")) : 0));
}

/// Forward, the scores and the weighted values. Backward, the scores again and four gradients.
template <bool kIsBackward, int kLengthDim = -2>
SymInt attention(const Call& call) {
  const MetaTensor& query = call.tensor("query");
  if (kLengthDim != -2 && query.rank() != 4) throw Unsupported("the lengths of joined sequences are data");
  const SymInt scores =
      productOf((kIsBackward ? query : call.result()).sizes(), 0, 1) * call.tensor("key").size(kLengthDim);
  return 2 * scores * (query.size(-1) * (kIsBackward ? 3 : 1) + call.tensor("value").size(-1) * (kIsBackward ? 2 : 1));
}

/// Every row of the input, which is the first operand, meets every matrix among the others that are named.
SymInt rowsByMatrices(const Call& call, std::initializer_list<std::string_view> names) {
  SymInt weights = 0;
  for (const std::string_view name : names) {
    const Arg& given = call.arg(name);
    if (given.isNone()) continue;
    for (const MetaTensor* weight : given.isList() ? call.tensors(given) : std::vector{&call.tensor(name)})
      if (weight->rank() == 2) weights += weight->numel();
  }
  return 2 * productOf(call.tensor(0).sizes(), 0, 1) * weights;
}

SymInt recurrent(const Call& call) { return rowsByMatrices(call, {"params", "w_ih", "w_hh", "weight0", "weight1"}); }
SymInt recurrentBackward(const Call& call) { return 2 * rowsByMatrices(call, {"weight1", "weight2"}); }

SymInt fusedLayer(const Call& call) {
  return rowsByMatrices(call, {"qkv_weight", "proj_weight", "ffn_weight_1", "ffn_weight_2"}) +
         4 * call.tensor(0).numel() * call.tensor(0).size(-2);
}

llvm::StringMap<Counter> torchCounters() {
  const std::pair<Counter, llvm::StringRef> rows[] = {
      {matrixProduct<0>, "mm bmm _int_mm _scaled_mm _scaled_mm_v2 _weight_int8pack_mm _weight_int4pack_mm "
                         "_weight_int4pack_mm_for_cpu grouped_mm_fallback"},
      {matrixProduct<1>, "addmm baddbmm _addmm_activation"},
      {summedProducts, "addbmm"},
      {matmul, "matmul linalg_matmul linear"},
      {groupedProduct, "_grouped_mm _scaled_grouped_mm _scaled_grouped_mm_v2"},
      {[](const Call& call) { return 4 * call.tensor(0).numel() * call.tensor(1).size(-1); },
       "grouped_mm_fallback_backward"},
      {manyProducts, "_foreach_mm"},
      {tensordot, "tensordot"},
      {inner, "inner"},
      {[](const Call& call) { return einsumFlops(call, call.arg("tensors")); }, "einsum"},
      {convolution, "conv1d conv2d conv3d conv_transpose1d conv_transpose2d conv_transpose3d convolution _convolution "
                    "_convolution_mode cudnn_convolution cudnn_convolution_transpose cudnn_convolution_relu "
                    "cudnn_convolution_add_relu deform_conv2d"},
      {convolutionBackward, "convolution_backward"},
      {attention<false>, "scaled_dot_product_attention _scaled_dot_product_attention_math flex_attention "
                         "_scaled_dot_product_flash_attention _scaled_dot_product_flash_attention_for_cpu "
                         "_scaled_dot_product_efficient_attention _scaled_dot_product_cudnn_attention"},
      {attention<true>,
       "_scaled_dot_product_flash_attention_backward flex_attention_backward "
       "_scaled_dot_product_flash_attention_for_cpu_backward "
       "_scaled_dot_product_efficient_attention_backward _scaled_dot_product_cudnn_attention_backward"},
      {attention<false, 1>, "_flash_attention_forward _efficient_attention_forward"},
      {attention<true, 1>, "_flash_attention_backward _efficient_attention_backward"},
      {recurrent, "lstm gru rnn_tanh rnn_relu lstm_cell gru_cell rnn_tanh_cell rnn_relu_cell mkldnn_rnn_layer"},
      {recurrentBackward, "mkldnn_rnn_layer_backward"},
      {fusedLayer, "_native_multi_head_attention _transformer_encoder_layer_fwd"},
      {[](const Call&) -> SymInt { throw Unsupported("its order of products is not modelled"); },
       "linalg_multi_dot chain_matmul linalg_matrix_power matrix_power cdist bilinear _trilinear conv_tbc"},
  };
  return countersByName(rows);
}

}  // namespace

Counter findTorchCounter(std::string_view op) {
  static const llvm::StringMap<Counter> counters = torchCounters();
  return counters.lookup(stemOf(op));
}

}  // namespace metatrace::analysis
