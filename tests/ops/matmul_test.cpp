#include "support/call_cases.h"

#include <doctest/doctest.h>

namespace metatrace::test {

TEST_CASE("products of fixed rank") {
  checkCalls({
      {"mm.default(float32[b, 4], float32[n, 3])", "float32[b, 3] if n == 4"},
      {"mm.default(float32[z, 4]:[1, z], float32[4, 3]:[1, 4])", "float32[z, 3]"},
      {"mm.default(float32[b, 4], float32[5, 3])", "error: inner sizes differ: 4 and 5"},
      {"mm.default(float32[b, 4], float16[4, 3])", "error: dtypes differ"},
      {"bmm.default(float16[12*b, s, s], float16[12*b, s, 64])", "float16[12*b, s, 64]"},
      {"bmm.default(float16[b, s, s], float16[b, s + 1, 64])", "error: inner sizes differ"},
      {"addmm.default(float32[3], float32[z, 4], float32[4, 3])", "float32[z, 3]"},
      {"addmm.default(float32[2], float32[b, 4], float32[4, 3])", "error: [2] does not broadcast"},
      {"addmm_.default(float32[3], float32[2, 4], float32[4, 3])", "error"},
      {"addbmm_.default(float32[], float32[b, 2, 4], float32[b, 4, 3])", "float32[2, 3] view"},
      {"addmv.default(float32[], float32[3, 4], float32[4])", "float32[3]"},
      {"addmv.default(float32[], float32[3, 0], float32[0])", "float32[]"},
      {"_int_mm.default(int8[b, 8], int8[8, 8])", "int32[b, 8]"},
      {"_int_mm.default(int8[4, 8]@cuda, int8[8, 8]@cuda)", "error: on CUDA there must be more than 16 rows"},
      {"mm.dtype(float16[b, 4]@cuda, float16[4, 3]@cuda, float32)", "float32[b, 3]@cuda"},
  });
}

TEST_CASE("matmul and linear need no guard on batch or sequence length") {
  checkCalls({
      {"linear.default(float32[z0, z1, 4], float32[8, 4], float32[8])", "float32[z0, z1, 8]"},
      {"linear.default(float32[b, s, 4]:[4, 4*b, 1], float32[8, 4], float32[8])", "float32[b, s, 8]"},
      {"linear.default(float32[b, 4], float32[4])", "float32[b]"},
      {"linear.default(float32[b, 5], float32[8, 4])", "error: the input's and the weight's features differ"},
      {"linear.default(float32[2, 3, 4], float32[8, 4], float64[8])", "error: the bias"},
      {"linear.default(float32[2, 3, 4]:[4, 8, 1], float32[8, 4], float64[8])", "float32[2, 3, 8]"},
      {"matmul.default(float32[b, 2, s, 4]:[8*s, 4, 8, 1], float32[b, 2, 4, t])", "float32[b, 2, s, t]"},
      {"matmul.default(float32[3, 4], float32[b, 4, s])", "float32[b, 3, s]"},
      {"matmul.default(float32[4], float32[b, 4, s])", "float32[b, s]"},
      {"matmul.default(float32[b, 1, 3, 4], float32[h, 4, 5])", "float32[b, h, 3, 5]"},
      {"matmul.default(float32[], float32[4])", "error: both inputs must have at least 1 dimension"},
  });
}

TEST_CASE("contractions and outer products") {
  checkCalls({
      {"tensordot.default(float32[b, 3, 4], float32[4, 3, n], [1, 2], [1, 0])", "float32[b, n]"},
      {"tensordot.default(float32[b, 3], float32[4, n], [1], [0])", "error"},
      {"inner.default(float32[b, 4], float32[n, 4])", "float32[b, n]"},
      {"bilinear.default(float32[b, 3], float32[b, 4], float32[5, 3, 4], float32[5])", "float32[b, 5]"},
      {"linalg_multi_dot.default([float32[3], float32[3, n], float32[n, b]])", "float32[b]"},
      {"outer.default(int64[s], float32[32])", "float32[s, 32]"},
      {"addr.default(float32[2, 3]:[1, 2], float32[2], float64[3])", "float64[2, 3]:[1, 2]"},
      {"kron.default(float32[b, 2], float32[3])", "float32[b, 6]"},
      {"kron.default(float32[3, 3]:[1, 3], float32[3, 3]:[1, 3])", "float32[9, 9]:[1, 9]"},
      {"kron.default(float32[3, 3]:[1, 3], float32[3, 3])", "error"},
  });
}

TEST_CASE("grouped products pad their rows to 16 bytes") {
  checkCalls({
      {"_grouped_mm.default(bfloat16[n, 16], bfloat16[4, 16, 8], int32[4])", "bfloat16[n, 8]"},
      {"_grouped_mm.default(float32[n, 16], float32[4, 16, 6]:[96, 1, 16], int32[4])", "float32[n, 6]:[8, 1]"},
      {"_grouped_mm.default(float32[n, 16], float32[4, 16, 8], int32[3])", "error: the numbers of groups differ"},
      {"_grouped_mm.default(float32[n, 16], float32[4, 16, 8])", "error: offs is needed"},
  });
}

TEST_CASE("the grouped product of transformers") {
  checkCalls({
      {"transformers.grouped_mm_fallback.default(float32[n, 16], float32[4, 16, 6], int32[4])", "float32[n, 6]"},
      {"transformers.grouped_mm_fallback_backward.default(float32[n, 2], float32[4, 2, 6]:[12, 1, 2], int32[4], "
       "float32[n, 6])",
       "float32[n, 2], float32[4, 2, 6]:[12, 1, 2]"},
  });
}

TEST_CASE("an empty batched product compares no dtypes") {
  checkCalls({
      {"bmm.default(uint8[0, 5, 1], float32[0, 1, 3])", "float32[0, 5, 3]"},
      {"bmm.default(uint8[2, 5, 1], float32[2, 1, 3])", "error: dtypes differ"},
  });
}

}  // namespace metatrace::test
