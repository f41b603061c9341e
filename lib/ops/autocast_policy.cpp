// Which operators autocast changes. PyTorch lists some for each device. Any other runs with autocast still on, so it
// inherits the policy of the listed operators that it calls. In-place and `out=` forms are never listed.

#include "autocast_policy.h"

#include "aten/reduction/reduction.h"
#include "equation.h"

#include <llvm/ADT/DenseMap.h>
#include <llvm/ADT/SmallVector.h>
#include <llvm/ADT/StringRef.h>

namespace metatrace {
namespace {

struct Group {
  CastPolicy policy;
  /// Separated by spaces, without `aten.` and `.default`.
  std::string_view names;
};

constexpr Group kListedForCpu[] = {
    {CastPolicy::Lower,
     "_addmm_activation _convolution.deprecated _native_multi_head_attention addbmm addmm baddbmm bmm conv1d "
     "conv1d.padding conv2d conv2d.padding conv3d conv3d.padding conv_tbc conv_transpose1d conv_transpose2d.input "
     "conv_transpose3d.input linalg_vecdot linear matmul mkldnn_rnn_layer mm prelu scaled_dot_product_attention"},
    {CastPolicy::Float32,
     "_grid_sampler_2d_cpu_fallback _lu_with_info adaptive_avg_pool3d adaptive_max_pool3d avg_pool3d "
     "binary_cross_entropy binary_cross_entropy_with_logits cdist cholesky cholesky_inverse cholesky_solve "
     "cosine_embedding_loss cross_entropy_loss ctc_loss.IntList ctc_loss.Tensor fake_quantize_per_tensor_affine "
     "fft_fft fft_fft2 fft_fftn fft_hfft fft_ifft fft_ifft2 fft_ifftn fft_ihfft fft_irfft fft_irfft2 fft_irfftn "
     "fft_rfft fft_rfft2 fft_rfftn fractional_max_pool2d fractional_max_pool3d geqrf grid_sampler grid_sampler_2d "
     "grid_sampler_3d hinge_embedding_loss huber_loss inverse kl_div l1_loss linalg_cholesky linalg_cholesky_ex "
     "linalg_cond linalg_cond.p_str linalg_eig linalg_eigh linalg_eigvals linalg_eigvalsh linalg_householder_product "
     "linalg_inv linalg_inv_ex linalg_lstsq linalg_matrix_rank linalg_matrix_rank.atol_rtol_float "
     "linalg_matrix_rank.atol_rtol_tensor linalg_matrix_rank.tol_tensor linalg_qr linalg_solve linalg_svd "
     "linalg_svdvals linalg_tensorinv linalg_tensorsolve lu_solve margin_ranking_loss max_pool3d max_unpool2d "
     "max_unpool3d mse_loss multi_margin_loss multilabel_margin_loss multilabel_margin_loss_forward nanquantile "
     "nanquantile.scalar nll_loss nll_loss2d orgqr ormqr pinverse poisson_nll_loss polar prod prod.dim_int qr "
     "quantile quantile.scalar reflection_pad1d reflection_pad2d replication_pad1d replication_pad2d "
     "replication_pad3d smooth_l1_loss soft_margin_loss stft stft.center svd trace triangular_solve "
     "triplet_margin_loss view_as_complex"},
    {CastPolicy::Widest, "cat index_copy stack"},
};

constexpr Group kInheritedOnCpu[] = {
    {CastPolicy::Lower, "chain_matmul"},
    {CastPolicy::Float32, "nll_loss_nd"},
    {CastPolicy::Widest, "column_stack concat concatenate dstack hstack row_stack vstack"},
    {CastPolicy::Unknown, "gru_cell lstm_cell rnn_relu_cell rnn_tanh_cell"},
};

constexpr Group kListedForCuda[] = {
    {CastPolicy::Lower,
     "_convolution _convolution.deprecated _scaled_dot_product_flash_attention _thnn_fused_gru_cell "
     "_thnn_fused_lstm_cell addbmm addmm addmv addr baddbmm bmm chain_matmul conv1d conv2d conv3d conv_tbc "
     "conv_transpose1d conv_transpose2d.input conv_transpose3d.input convolution cudnn_convolution "
     "cudnn_convolution_transpose einsum gru_cell linalg_multi_dot linalg_vecdot linear lstm_cell matmul mm mv prelu "
     "rnn_relu_cell rnn_tanh_cell scaled_dot_product_attention"},
    {CastPolicy::Float32,
     "_upsample_bicubic2d_aa _upsample_bilinear2d_aa _upsample_nearest_exact1d _upsample_nearest_exact2d "
     "_upsample_nearest_exact3d acos asin binary_cross_entropy_with_logits cdist cosh cosine_embedding_loss "
     "cosine_similarity dist erfinv exp expm1 frobenius_norm.dim group_norm hinge_embedding_loss huber_loss kl_div "
     "l1_loss layer_norm log log10 log1p log2 logsumexp margin_ranking_loss mse_loss multi_margin_loss "
     "multilabel_margin_loss native_layer_norm nll_loss nll_loss2d norm.Scalar norm.ScalarOpt_dim nuclear_norm "
     "nuclear_norm.dim pdist poisson_nll_loss pow.Scalar pow.Tensor_Scalar pow.Tensor_Tensor reciprocal renorm "
     "rms_norm rsqrt sinh smooth_l1_loss soft_margin_loss softplus tan triplet_margin_loss upsample_bicubic2d "
     "upsample_bilinear2d upsample_linear1d upsample_nearest1d upsample_nearest2d upsample_nearest3d "
     "upsample_trilinear3d"},
    {CastPolicy::Float32Result,
     "cumprod cumsum linalg_matrix_norm linalg_matrix_norm.str_ord linalg_vector_norm log_softmax.int prod "
     "prod.dim_int softmax.int sum sum.dim_IntList"},
    {CastPolicy::Widest, "addcdiv addcmul atan2 bilinear cross dot grid_sampler index_put scatter_add tensordot vdot"},
    {CastPolicy::Refused, "binary_cross_entropy"},
    {CastPolicy::Unknown, "_cudnn_rnn"},
};

constexpr Group kInheritedOnCuda[] = {
    {CastPolicy::Lower, "_convolution_mode conv1d.padding conv2d.padding conv3d.padding"},
    {CastPolicy::Float32,
     "_upsample_bicubic2d_aa.vec _upsample_bilinear2d_aa.vec _upsample_nearest_exact1d.vec "
     "_upsample_nearest_exact2d.vec _upsample_nearest_exact3d.vec arccos arcsin cross_entropy_loss nll_loss_nd "
     "pairwise_distance special_erfinv special_expm1 special_log1p special_logsumexp square trace "
     "upsample_bicubic2d.vec upsample_bilinear2d.vec upsample_linear1d.vec upsample_nearest1d.vec "
     "upsample_nearest2d.vec upsample_nearest3d.vec upsample_trilinear3d.vec"},
    {CastPolicy::Float32Result, "_safe_softmax linalg_norm linalg_norm.ord_str special_log_softmax special_softmax"},
    {CastPolicy::Widest, "_unsafe_index_put arctan2"},
    {CastPolicy::WidensInside,
     "_weight_norm cumulative_trapezoid.dx cumulative_trapezoid.x ldexp.Tensor linalg_vander mvlgamma "
     "norm_except_dim special_multigammaln sum_to_size trapezoid.dx trapezoid.x trapz.dx trapz.x"},
    {CastPolicy::Unknown, "_native_multi_head_attention"},
};

constexpr Group kInheritedOnBoth[] = {
    {CastPolicy::Lower, "affine_grid_generator linalg_matmul linalg_multi_dot"},
    {CastPolicy::Unknown,
     "_cdist_forward _euclidean_dist _scaled_dot_product_attention_math _transformer_encoder_layer_fwd corrcoef cov "
     "gru.data gru.input inner.out linalg_matrix_exp linalg_matrix_power linalg_multi_dot.out linalg_pinv "
     "linalg_pinv.atol_rtol_float linalg_pinv.atol_rtol_tensor lstm.data lstm.input matrix_exp matrix_power "
     "rnn_relu.data rnn_relu.input rnn_tanh.data rnn_tanh.input tensordot.out"},
};

using PolicyTable = llvm::DenseMap<llvm::StringRef, CastPolicy>;

PolicyTable makeTable(std::initializer_list<std::span<const Group>> lists) {
  PolicyTable table;
  for (const std::span<const Group> list : lists) {
    for (const Group& group : list) {
      llvm::SmallVector<llvm::StringRef> names;
      llvm::StringRef(group.names).split(names, ' ');
      for (const llvm::StringRef name : names) table[name] = group.policy;
    }
  }
  return table;
}

/// Empty for an operator outside ATen.
llvm::StringRef listedName(llvm::StringRef op) {
  if (!op.consume_front("aten.")) return "";
  op.consume_back(".default");
  return op;
}

CastPolicy lowerIf(OpCall& op, SymBool usesMatrixProduct) {
  return op.decide(usesMatrixProduct, "whether autocast meets a matrix product") ? CastPolicy::Lower : CastPolicy::None;
}

/// Two operands meet in `bmm` if both are longer than 1 along a summed axis.
CastPolicy einsumOnCpu(OpCall& op) {
  const TensorList operands = op.tensors("tensors");
  const Equation equation = parseEquation(op, op.string("equation"), operands);
  if (operands.size() == 1 || equation.resultRank == equation.axisCount) return CastPolicy::None;
  if (operands.size() > 2) return CastPolicy::Unknown;
  SymBool usesBmm = false;
  for (int64_t a = 0; a < operands[0]->rank(); ++a)
    for (int64_t b = 0; b < operands[1]->rank(); ++b)
      if (const int64_t axis = equation.operandAxes[0][a];
          axis >= equation.resultRank && axis == equation.operandAxes[1][b])
        usesBmm |= (operands[0]->size(a) != 1) & (operands[1]->size(b) != 1);
  return lowerIf(op, usesBmm);
}

/// It checks the dtypes first, then calls `mm` unless the result has one element.
CastPolicy tensordotOnCpu(OpCall& op, const Ints& dimsOfA, const Ints& dimsOfB) {
  if (op.tensor(0).dtype() != op.tensor(1).dtype()) return CastPolicy::None;
  auto keptCount = [&](const MetaTensor& tensor, const Ints& dims) {
    return product(aten::reducedSizes(tensor.sizes(), aten::DimSet::of(op, dims, tensor.rank()), false));
  };
  return lowerIf(op, (keptCount(op.tensor(0), dimsOfA) != 1) | (keptCount(op.tensor(1), dimsOfB) != 1));
}

CastPolicy inner(OpCall& op, DeviceType device) {
  if (op.tensor(0).rank() == 0 || op.tensor(1).rank() == 0) return CastPolicy::None;
  return device == DeviceType::Cpu ? tensordotOnCpu(op, {-1}, {-1}) : CastPolicy::Widest;
}

CastPolicy padOnCpu(OpCall& op) {
  const std::string_view mode = op.string("mode");
  const bool isListed = mode == "replicate" || (mode == "reflect" && op.symInts("pad").size() <= 4);
  return isListed ? CastPolicy::Float32 : CastPolicy::None;
}

}  // namespace

CastPolicy cudaCastPolicy(std::string_view op) {
  static const PolicyTable cuda = makeTable({kListedForCuda, kInheritedOnCuda, kInheritedOnBoth});
  return cuda.lookup(listedName(op));
}

CastPolicy castPolicy(OpCall& op, DeviceType device) {
  static const PolicyTable cpu = makeTable({kListedForCpu, kInheritedOnCpu, kInheritedOnBoth});
  const llvm::StringRef name = listedName(op.rule().name);
  if (name == "inner") return inner(op, device);
  if (device == DeviceType::Cuda) return cudaCastPolicy(op.rule().name);
  if (name == "einsum") return einsumOnCpu(op);
  if (name == "tensordot") return tensordotOnCpu(op, op.integers("dims_self"), op.integers("dims_other"));
  return name == "pad" ? padOnCpu(op) : cpu.lookup(name);
}

}  // namespace metatrace
