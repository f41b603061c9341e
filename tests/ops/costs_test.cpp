#include "support/call_cases.h"

#include <doctest/doctest.h>

namespace metatrace::test {

TEST_CASE("a product costs two operations for each term of each sum") {
  checkCalls(
      {
          {"dot.default(float32[n], float32[n])", "2*n"},
          {"mv.default(float32[n, 3], float32[3])", "6*n"},
          {"addmv_.default(float32[n], float32[n, 3], float32[3])", "6*n"},
          {"mm.out(float32[n, 1], float32[1, 5], out=float32[n, 5])", "10*n"},
          {"addbmm.default(float32[5], float32[n, 2, 3], float32[n, 3, 5])", "60*n"},
          {"addr.default(float32[], float32[n], float32[5])", "10*n"},
          {"outer.default(float32[n], float32[5])", ""},
          {"linalg_vecdot.default(float32[n, 1, 3], float32[5, 3])", "30*n"},
          {"tensordot.default(float32[n, 3], float32[n, 3], [0, 1], [0, 1])", "6*n"},
          {"tensordot.default(float32[n], float32[3], [], [])", "0"},
          {"einsum.default('ik,kj', [float32[n, 1], float32[1, 5]])", "10*n"},
          {"einsum.default('ik,kj', [float32[n, 7], float32[1, 5]])", "10*n"},
          {"einsum.default('i,j', [float32[n], float32[5]])", "0"},
          {"einsum.default('ij,jk,kl', [float32[n, 2], float32[2, 3], float32[3, 5]])", "42*n"},
          {"einsum.default('ij,jk,kl', [float32[n, 2], float32[2, 3], float32[3, 5]], path=[1, 2, 0, 1])", "20*n + 60"},
          {"bilinear.default(float32[n, 2], float32[n, 3], float32[5, 2, 3])", "90*n"},
          {"_trilinear.default(float32[n, 2], float32[5, 2, 3], float32[n, 3], [1, 3], [0], [1, 2], [2, 3])", "90*n"},
          {"_foreach_mm.default([float32[n, 2], float32[1, 3]], [float32[2, 5], float32[3, 7]])", "20*n + 42"},
          {"_scaled_mm.default(float4_e2m1fn_x2[n, 16], float4_e2m1fn_x2[16, 16], float32[], float32[])", "1024*n"},
          {"cov.default(float32[3, n])", "18*n"},
          {"matrix_exp.default(float32[3, 3])", "unsupported: the norm"},
          {"onnx.MatMul.1(float32[n, 3], float32[3])", "6*n"},
          {"onnx.Gemm.7(float32[3, n], float32[5, 3], transA=1, transB=1)", "30*n"},
      },
      Aspect::Flops);
}

TEST_CASE("each gradient of a convolution costs what the convolution does") {
  checkCalls(
      {
          // 6 filters of 2 channels and 3 taps, at 8 places.
          {"conv1d.default(float32[n, 4, 10], float32[6, 2, 3], groups=2)", "576*n"},
          {"convolution_backward.default(float32[n, 6, 8], float32[n, 4, 10], float32[6, 2, 3], None, [1], [0], [1], "
           "False, [0], 2, [False, True, False])",
           "576*n"},
          {"conv_transpose1d.default(float32[n, 6, 8], float32[6, 2, 3], groups=2)", "576*n"},
          {"convolution_backward.default(float32[n, 4, 10], float32[n, 6, 8], float32[6, 2, 3], None, [1], [0], [1], "
           "True, [0], 2, [True, True, False])",
           "1152*n"},
          {"conv_tbc.default(float32[10, n, 2], float32[3, 2, 6], float32[6])", "576*n"},
      },
      Aspect::Flops);
}

TEST_CASE("an operand that gives only its metadata is not read") {
  checkCalls(
      {
          {"empty_like.default(float32[n])", "reads 0, writes 0"},
          {"new_zeros.default(float32[n], [3])", "reads 0"},
          {"type_as.default(float16[n], float32[9])", "reads 2*n"},
          {"type_as.default(float32[n], float32[9])", "reads 0"},
          {"copy_.default(float32[n, 3], float16[n, 3]:[0, 1])", "reads 6"},
          {"_foreach_copy_.default([float32[n], float32[3]], [float16[n], float16[3]])", "reads 2*n + 6"},
          {"zero_.default(float32[n])", "reads 0"},
          {"normal_.default(float32[n])", "reads 0"},
          {"onnx.Shape.1(float32[n])", "reads 0"},
      },
      Aspect::Traffic);
}

TEST_CASE("a gather reads what it returns, and a scatter in place touches what it reaches") {
  checkCalls(
      {
          {"embedding.default(float32[1000, 8], int64[5])", "reads 200"},
          {"embedding.default(float32[2, 8], int64[5])", "reads 104"},
          {"index_select.out(float32[1000, 8], 0, int64[5], out=float32[5, 8])", "reads 200"},
          {"onnx.Gather.1(float32[1000, 8], int64[5])", "reads 200"},
          {"index_copy_.default(float32[1000, 8], 0, int64[5], float32[5, 8])", "reads 200, writes 160"},
          {"index_add_.default(float32[1000, 8], 0, int64[5], float32[5, 8])", "reads 360, writes 160"},
          {"index_copy.default(float32[1000, 8], 0, int64[5], float32[5, 8])", "reads 32200, writes 32000"},
          {"index_put_.default(float32[1000, 8], [int64[5]], float32[])", "reads 44, writes 160"},
          {"index_put_.default(float32[1000, 8], [int64[5]], float32[], True)", "reads 204, writes 160"},
          {"scatter_.value(float32[1000], 0, int64[5], 1)", "reads 40, writes 20"},
      },
      Aspect::Traffic);
}

}  // namespace metatrace::test
