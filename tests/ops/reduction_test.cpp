#include "support/call_cases.h"

#include <doctest/doctest.h>

namespace metatrace::test {

TEST_CASE("reductions are contiguous and need no guard") {
  checkCalls({
      {"sum.default(bool[z, 4])", "int64[]"},
      {"sum.dim_IntList(float32[z, s, 4]:[1, z, s*z], [1])", "float32[z, 4]"},
      {"sum.dim_IntList(float32[b, 4], [])", "float32[]"},
      {"sum.dim_IntList(float32[b, 4], [1, -1])", "error: dimension 1 is repeated"},
      {"sum.IntList_out(float32[b, 4], [1], out=float64[b])", "float64[b] view"},
      {"mean.dim(float16[z0, z1, 4], [-1], True)", "float16[z0, z1, 1]"},
      {"mean.default(int64[b])", "error: the dtype must be floating or complex"},
      {"mean.default(int64[b], dtype=float32)", "float32[]"},
      {"var_mean.correction(complex64[b, 4], [1])", "float32[b], complex64[b]"},
      {"logsumexp.default(int64[b, 4], [1])", "float32[b]"},
      {"any.dim(uint8[z, 4], 0)", "uint8[4]"},
      {"all.dims(float32[b, 4], [])", "bool[b, 4]"},
      {"count_nonzero.default(float32[b, 4], 1)", "int64[b]"},
      {"sum_to_size.default(float32[b, 4], [4])", "float32[4]"},
      {"sum_to_size.default(float32[b, 4], [b, 4])", "float32[b, 4] view"},
  });
}

TEST_CASE("picking an element needs one to pick") {
  checkCalls({
      {"amax.default(float32[z, 4], [1])", "float32[z]"},
      {"amax.default(float32[0, 4], [0])", "error: dimension 0 has no elements to reduce"},
      {"max.default(float32[z])", "float32[] if z != 0"},
      {"max.dim(float32[b, 4], 1, True)", "float32[b, 1], int64[b, 1]"},
      {"argmax.default(float32[b, 4], None, True)", "int64[1, 1]"},
      {"argmax.default(complex64[4])", "error: complex64 values have no order"},
      {"median.default(float32[z])", "float32[]"},
      {"kthvalue.default(float32[b, 4], 5)", "error: k is 5"},
      {"topk.default(float32[b, 8], 2)", "float32[b, 2], int64[b, 2]"},
      {"topk.default(float32[b, n], 2)", "float32[b, 2], int64[b, 2] if n >= 2"},
      {"sort.default(float32[2, 4]:[1, 2])", "float32[2, 4]:[1, 2], int64[2, 4]:[1, 2]"},
  });
}

TEST_CASE("scans and softmax") {
  checkCalls({
      {"cumsum.default(int32[z, s]:[1, z], 1)", "int64[z, s]"},
      {"cumsum_.default(int32[b], 0)", "int32[b] view"},
      {"cummax.default(float32[b, 4], 2)", "error: dimension 2 is out of range"},
      {"diff.default(float32[b, s])", "float32[b, s - 1]"},
      {"diff.default(int64[b, z], 1, -1, float32[b, 1])", "float32[b, z]"},
      {"diff.default(float32[3, 5]:[1, 3], 2)", "float32[3, 3]:[1, 3]"},
      {"softmax.int(float16[b, s]:[1, b], -1, float32)", "float32[b, s]"},
      {"softmax.int(int64[b], 0)", "error: the dtype must be floating"},
      {"_softmax.default(float16[b], 0, True)", "error: half_to_float is not supported on the CPU"},
      {"_softmax.default(float16[b]@cuda, 0, True)", "float32[b]@cuda"},
      {"_softmax_backward_data.default(float32[b]@cuda, float32[b]@cuda, 0, float16)", "float16[b]@cuda"},
  });
}

TEST_CASE("norms and losses") {
  checkCalls({
      {"linalg_vector_norm.default(complex64[z, 4], 2, [0])", "float32[4]"},
      {"linalg_vector_norm.default(float32[0, 4], -1, [0])", "error: dimension 0 has no elements"},
      {"linalg_vector_norm.default(float64[4], dtype=float32)", "error: float64 does not widen to float32"},
      {"linalg_matrix_norm.str_ord(float32[b, 3, 4])", "float32[b]"},
      {"cosine_similarity.default(float32[b, 4], float64[4])", "float64[b]"},
      {"nll_loss_forward.default(float32[z, 4], int64[z], None, 0, -100)", "float32[z], float32[]"},
      {"cross_entropy_loss.default(float32[b, 4, s], int64[b, s], None, 0)", "float32[b, s]"},
      {"cross_entropy_loss.default(float32[b, 4], float64[b, 4])", "float64[]"},
      {"cross_entropy_loss.default(float32[b, 4], int64[b + 1])", "error: the input's positions"},
      {"mse_loss.default(float32[2, 4]:[1, 2], float32[4], 0)", "float32[2, 4]:[1, 2]"},
      {"huber_loss.default(float32[b], float32[b], 1, 0.0)", "error: delta must be positive"},
      {"binary_cross_entropy_with_logits.default(float32[b], float64[b])", "float64[]"},
  });
}

TEST_CASE("losses made of pointwise steps") {
  checkCalls({
      {"kl_div.default(float32[b, 4], float32[b, 4])", "float32[]"},
      {"kl_div.default(float32[b, 4], float64[4], 0)", "float64[b, 4]"},
      {"margin_ranking_loss.default(float32[b], float32[b], int64[b], 0.0, 0)", "float32[b]"},
      {"triplet_margin_loss.default(float32[b, 4], float32[b, 4], float32[b, 4], reduction=0)", "float32[b]"},
      {"cosine_embedding_loss.default(float32[b, 4], float32[b, 4], int64[b, 1])",
       "error: the target must have one label"},
  });
}

TEST_CASE("sequence losses and renormalization") {
  checkCalls({
      {"ctc_loss.Tensor(float32[t, b, 8], int64[b, s], int64[b], int64[b], 0, 0)", "float32[b]"},
      {"ctc_loss.IntList(float32[t, 2, 8], int64[2, s], [1], [1])", "error: the numbers of lengths"},
      {"renorm.default(float32[b, 4]:[1, b], 2, 0, 1)", "float32[b, 4]"},
  });
}

TEST_CASE("quantiles are innermost") {
  checkCalls({
      {"quantile.scalar(float32[b, n], 0.9, 1, True)", "float32[b, 1]"},
      {"nanquantile.default(float32[b, n], float32[3], 1)", "float32[3, b]:[1, 3]"},
      {"quantile.scalar(float32[b, n], 1.5)", "error: q must lie between 0 and 1"},
  });
}

TEST_CASE("statistics and calculus") {
  checkCalls({
      {"cov.default(float32[3, n])", "float32[3, 3]"},
      {"corrcoef.default(int64[n])", "float32[]"},
      {"histogram.bin_ct(float32[b, n], 5)", "float32[5], float32[6]"},
      {"histogram.bin_ct(float32[b], 0)", "error: there must be at least one bin"},
      {"trapezoid.dx(float32[b, n])", "float32[b]"},
      {"cumulative_trapezoid.dx(float32[b, n])", "float32[b, n - 1]"},
      {"segment_reduce.default(float32[n, 4], 'sum', offsets=int64[k])", "float32[k - 1, 4]"},
  });
}

}  // namespace metatrace::test
