#include "support/call_cases.h"

#include <doctest/doctest.h>

namespace metatrace::test {

TEST_CASE("factors are column-major") {
  checkCalls({
      {"linalg_inv.default(float32[b, 4, 4])", "float32[b, 4, 4]:[16, 1, 4]"},
      {"linalg_inv.default(float32[3, 4])", "error: the sides of a square matrix differ"},
      {"linalg_cholesky.default(int64[4, 4])", "error: int64 cannot be factorized"},
      {"linalg_slogdet.default(complex64[b, n, n])", "complex64[b], float32[b]"},
      {"linalg_eigh.default(float32[n, n])", "float32[n], float32[n, n]:[1, n]"},
      {"linalg_svd.default(float32[5, 3], False)", "float32[5, 3]:[1, 5], float32[3], float32[3, 3]:[1, 3]"},
      {"linalg_qr.default(float32[5, 3], 'complete')", "float32[5, 5]:[1, 5], float32[5, 3]:[1, 5]"},
      {"linalg_solve_triangular.default(float32[4, 4], float32[b, 4, 2], upper=False)", "float32[b, 4, 2]:[8, 1, 4]"},
      {"pinverse.default(float32[b, 5, 3])", "float32[b, 3, 5]"},
      {"linalg_solve.default(float32[b, 4, 4], float32[b, 4, 2])", "float32[b, 4, 2]:[8, 1, 4]"},
      {"linalg_solve.default(float32[b, 4, 4], float32[4])", "float32[b, 4]:[1, b]"},
  });
}

TEST_CASE("distances and cross products") {
  checkCalls({
      {"cdist.default(float32[b, s, 8], float32[1, 9, 8])", "float32[b, s, 9]"},
      {"cdist.default(float32[s, 8], float32[9, 7])", "error: the numbers of coordinates differ"},
      {"pdist.default(float32[5, n])", "float32[10]"},
      {"pairwise_distance.default(float32[b, 8], float32[8], keepdim=True)", "float32[b, 1]"},
      {"linalg_cross.default(float32[b, 3], float32[1, 3])", "float32[b, 3]"},
      {"cross.default(float32[2, 4], float32[2, 4])", "error"},
  });
}

}  // namespace metatrace::test
