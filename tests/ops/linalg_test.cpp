#include "support/call_cases.h"

#include <doctest/doctest.h>

namespace metatrace::test {

TEST_CASE("factors are column-major") {
  checkCalls({
      {"linalg_cholesky_ex.default(float32[b, 4, 4])", "float32[b, 4, 4]:[16, 1, 4], int32[b]"},
      {"linalg_cholesky.default(int64[4, 4])", "error: int64 cannot be factorized"},
      {"cholesky.default(float32[n, n])", "float32[n, n]:[1, n]"},
      {"cholesky.default(float32[0])", "float32[0]"},
      {"linalg_ldl_factor.default(float32[b, 3, 3])", "float32[b, 3, 3]:[9, 1, 3], int32[b, 3]"},
      {"linalg_lu_factor_ex.default(float32[m, n])", "float32[m, n]:[1, m], int32[min(m, n)], int32[]"},
      {"_lu_with_info.default(float32[3, 3], False)", "error: the CPU has no LU without pivoting"},
      {"linalg_qr.default(float32[5, 3], 'complete')", "float32[5, 5]:[1, 5], float32[5, 3]:[1, 5]"},
      {"linalg_qr.default(float32[5, 3], 'r')", "float32[0], float32[3, 3]:[1, 3]"},
      {"qr.default(float32[5, 3])", "float32[5, 3]:[1, 5], float32[3, 3]:[1, 3]"},
      {"geqrf.default(float32[b, 5, 3])", "float32[b, 5, 3]:[15, 1, 5], float32[b, 3]"},
      {"orgqr.default(float32[4, 3], float32[k])", "float32[4, 3]:[1, 4] if k <= 3"},
      {"linalg_householder_product.default(float32[3, 4], float32[3])", "error: float32[3, 4] has more columns"},
      {"ormqr.default(float32[4, 3], float32[3], float32[n, 4], False)", "float32[n, 4]:[1, n]"},
      {"ormqr.default(float32[4, 3], float32[2], float32[4, 2])", "error: the numbers of scales and reflectors differ"},
  });
}

TEST_CASE("unpacked LU factors are row-major") {
  checkCalls({
      {"linalg_lu.default(float32[b, 3, 2])", "float32[b, 3, 3], float32[b, 3, 2], float32[b, 2, 2]"},
      {"lu_unpack.default(float32[3, 5], int32[3], False)", "float32[3, 3], float32[0], float32[0]"},
      {"lu_unpack.default(float32[3, 5], int64[3])", "error: the pivots cannot be int64"},
      {"lu_unpack.default(float32[3, 5], int32[5])", "error: int32[5] are not the pivots"},
  });
}

TEST_CASE("inverses and determinants") {
  checkCalls({
      {"linalg_inv.default(float32[b, 4, 4])", "float32[b, 4, 4]:[16, 1, 4]"},
      {"linalg_inv.default(float32[3, 4])", "error: the sides of a square matrix differ"},
      {"linalg_inv.default(float16[0, 0])", "error: float16 cannot be factorized"},
      {"cholesky_inverse.default(float32[n, n])", "float32[n, n]:[1, n]"},
      {"linalg_tensorinv.default(float32[2, 3, 3, 2])", "float32[3, 2, 2, 3]:[2, 1, 18, 6]"},
      {"linalg_tensorinv.default(float32[2, 3, 5])", "error: the numbers of rows and columns differ"},
      {"linalg_det.default(float16[0, 0])", "float16[]"},
      {"_linalg_det.default(float32[b, 3, 3])", "float32[b], float32[b, 3, 3]:[9, 1, 3], int32[b, 3]"},
      {"linalg_slogdet.default(complex64[b, n, n])", "complex64[b], float32[b]"},
  });
}

TEST_CASE("eigenvalues and singular values") {
  checkCalls({
      {"linalg_eigh.default(float32[n, n])", "float32[n], float32[n, n]:[1, n]"},
      {"linalg_eig.default(float32[n, n])", "complex64[n], complex64[n, n]:[1, n]"},
      {"linalg_eigvals.default(float64[b, n, n])", "complex128[b, n]"},
      {"linalg_svd.default(float32[5, 3], False)", "float32[5, 3]:[1, 5], float32[3], float32[3, 3]:[1, 3]"},
      {"svd.default(float32[3, 2])", "float32[3, 2]:[1, 3], float32[2], float32[2, 2]"},
      {"svd.default(float32[3, 2], True, False)", "float32[3, 3], float32[2], float32[2, 2]:[1, 2]"},
      {"linalg_svdvals.default(float32[3, 3], driver='gesvd')", "error: cpu has no driver 'gesvd'"},
      {"pinverse.default(float32[b, 5, 3])", "float32[b, 3, 5]"},
      {"linalg_pinv.rcond_tensor(float32[2, 3, 4], float32[5, 2])", "float32[5, 2, 4, 3]"},
      {"linalg_matrix_rank.atol_rtol_float(complex64[b, m, n])", "int64[b]"},
      {"linalg_matrix_rank.tol_tensor(float32[2, 3, 3], float32[3])", "error: sizes 2 and 3 do not broadcast"},
      {"linalg_cond.default(complex64[b, m, n])", "float32[b]"},
      {"linalg_cond.default(float32[3, 4], 1)", "error: float32[3, 4] is not square"},
      {"linalg_cond.p_str(float32[b, n, n], 'nuc')", "float32[b]"},
      {"nuclear_norm.dim(complex64[2, n, 4], [0, 2])", "float32[n]"},
  });
}

TEST_CASE("square systems") {
  checkCalls({
      {"linalg_solve.default(float32[b, 4, 4], float32[b, 4, 2])", "float32[b, 4, 2]:[8, 1, 4]"},
      {"linalg_solve.default(float32[b, 4, 4], float32[4])", "float32[b, 4]:[1, b]"},
      {"linalg_solve_ex.default(float32[3, 3], float32[n, 3], left=False)", "float32[n, 3], int32[]"},
      {"linalg_lu_solve.default(float32[3, 3], int32[3], float32[b, 3, 2])", "float32[b, 3, 2]:[6, 1, 3]"},
      {"lu_solve.default(float32[3, 2], float32[3, 3], int32[2])", "error: int32[2] are not the pivots"},
      {"linalg_ldl_solve.default(float32[b, 3, 3], int32[b, 3], float32[3, 2])", "float32[b, 3, 2]:[6, 1, 3]"},
      {"cholesky_solve.default(float32[n, 2], float32[3, 3])", "float32[n, 2]:[1, n] if n == 3"},
      {"triangular_solve.default(float32[b, 3, 2], float32[3, 3])",
       "float32[b, 3, 2]:[6, 1, 3], float32[b, 3, 3]:[9, 1, 3]"},
      {"linalg_solve_triangular.default(float32[4, 4], float64[b, 4, 2], upper=False)", "float32[b, 4, 2]:[8, 1, 4]"},
      {"linalg_tensorsolve.default(float32[2, 6, 3], float32[6], [0, 2])", "float32[2, 3]"},
      {"linalg_tensorsolve.default(float32[2, 3, 5], float32[2, 3])", "error: the numbers of unknowns and equations"},
  });
}

TEST_CASE("a least-squares solution lies in a buffer that also held the right-hand side") {
  checkCalls({
      {"linalg_lstsq.default(float32[m, n], float32[m, k])",
       "float32[n, k]:[1, max(m, n)], float32[0], int64[], float32[0]"},
      {"linalg_lstsq.default(float32[b, 4, 3], float32[b, 4], driver='gels')",
       "float32[b, 3]:[4, 1], float32[b, 1], int64[0], float32[0]"},
      {"linalg_lstsq.default(float32[2, 3], float32[2], driver='gelss')",
       "float32[3], float32[0], int64[], float32[2]"},
      {"linalg_lstsq.default(float32[4, 3], float32[4], driver='qr')", "error: cpu has no driver 'qr'"},
  });
}

TEST_CASE("least-squares residuals hang on the rank") {
  checkCalls({
      {"linalg_lstsq.default(float32[4, 3], float32[4, 2], driver='gelsd')",
       "float32[3, 2]:[1, 4], float32[2 if u0 == 3 else 0], int64[], float32[3]"},
      {"linalg_lstsq.default(float32[b, 4, 3], float32[b, 4, 2], driver='gelsd')",
       "float32[b, 3, 2]:[8, 1, 4], float32[b, 2], int64[b], float32[b, 3] if u0 == 3"},
      {"linalg_lstsq.default(float32[2, 4, 3]:[4, 1, 0], float32[2, 4, 2], driver='gelsd')", "unsupported"},
  });
}

TEST_CASE("powers and exponentials") {
  checkCalls({
      {"linalg_matrix_power.default(int64[b, n, n], 5)", "int64[b, n, n]"},
      {"matrix_power.default(float32[n, n], -1)", "float32[n, n]:[1, n]"},
      {"matrix_power.default(int64[3, 3], -2)", "error: int64 cannot be factorized"},
      {"linalg_matrix_exp.default(float16[b, 3, 3]:[9, 1, 3])", "float16[b, 3, 3]"},
      {"matrix_exp.default(float32[4, 2, 3, 3]:[9, 36, 3, 1])", "error: the strides [9, 36, 3, 1] allow no view"},
      {"matrix_exp_backward.default(float32[b, 3, 3], float32[b, 3, 3])", "float32[b, 3, 3]:[36, 6, 1]+3"},
      {"linalg_vander.default(int32[b, 3])", "int64[b, 3, 3]"},
      {"linalg_vander.default(float32[1])", "error: there must be at least 2 columns"},
      {"vander.default(float32[n], 2)", "float32[n, 2]"},
  });
}

TEST_CASE("each out= form has its own way with its destinations") {
  checkCalls({
      {"linalg_inv.out(float32[3, 3], out=float32[0])", "float32[3, 3]:[1, 3] view"},
      {"linalg_inv.out(float32[3, 3], out=float32[3, 3])", "float32[3, 3] view"},
      {"linalg_inv.out(float32[3, 3], out=float64[3, 3])", "error: a result of float32 cannot be stored"},
      {"cholesky.out(float32[3, 3], out=float64[0])", "float64[3, 3] view"},
      {"cholesky_inverse.out(float32[3, 3], out=float32[0])", "float32[3, 3]:[1, 3] view"},
      {"cholesky_inverse.out(float32[3, 3], out=float32[2])", "float32[3, 3] view"},
      {"geqrf.a(float32[3, 2], a=float32[0], tau=float32[0])", "float32[3, 2]:[1, 3] view, float32[2] view"},
      {"geqrf.a(float32[3, 2], a=float32[0], tau=float64[0])", "float32[3, 2] view, float64[2] view"},
      {"linalg_matrix_power.out(float32[3, 3], 4, out=float64[0])", "float64[3, 3] view"},
      {"linalg_matrix_power.out(float32[3, 3], 5, out=float64[0])", "error: dtypes differ"},
      {"linalg_matrix_power.out(float32[3, 3], 1, out=float32[3, 3]:[0, 1])",
       "error: the tensor written to is expanded"},
      {"linalg_solve_triangular.out(float32[3, 3], float32[3, 2], upper=True, out=int64[3, 2])",
       "error: dtypes differ"},
      {"linalg_solve_triangular.out(float32[3, 3], float32[3, 2], upper=True, out=int64[3, 2]:[4, 2])",
       "int64[3, 2]:[4, 2] view"},
      {"linalg_solve_ex.out(float32[3, 3], float32[3, 2], result=float32[0], info=int32[0])",
       "float32[3, 2]:[1, 3] view, int32[] view"},
      {"linalg_lstsq.out(float32[4, 3], float32[4, 2], solution=float32[0], residuals=float32[0], rank=int64[0], "
       "singular_values=float32[0])",
       "float32[3, 2]:[1, 4] view, float32[0] view, int64[] view, float32[0] view"},
  });
}

TEST_CASE("factorizations off the CPU") {
  checkCalls({
      {"linalg_inv.default(float32[3, 3]@cuda)", "float32[3, 3]:[1, 3]@cuda"},
      {"linalg_svd.default(float32[3, 2]@meta)", "float32[3, 3]:[1, 3]@meta, float32[2]@meta, float32[2, 2]@meta"},
      {"linalg_eig.default(float32[3, 3]@meta)", "complex64[3]@meta, complex64[3, 3]@meta"},
      {"linalg_lu_factor.default(float32[3, 3]@cuda, pivot=False)", "float32[3, 3]:[1, 3]@cuda, int32[3]@cuda"},
      {"linalg_lstsq.default(float32[4, 3]@cuda, float32[4]@cuda, driver='gelsy')", "error: cuda has no driver"},
      {"linalg_det.default(float16[3, 3]@meta)", "float16[]@meta"},
      {"linalg_inv.out(float32[3, 3]@meta, out=float32[0]@meta)", "unsupported"},
      {"linalg_inv.default(float32[3, 3]@mps)", "unsupported"},
  });
}

TEST_CASE("distances and cross products") {
  checkCalls({
      {"cdist.default(float32[b, s, 8], float32[1, 9, 8])", "float32[b, s, 9]"},
      {"cdist.default(float32[s, 8], float32[9, 7])", "error: the numbers of coordinates differ"},
      {"cdist.default(float32[s, 8], float32[9, 8], 2.0, 3)", "error: compute_mode must be 0, 1 or 2"},
      {"pdist.default(float32[5, n])", "float32[10]"},
      {"_pdist_backward.default(float32[], float32[5], 2.0, float32[])", "error: float32[5] is no matrix"},
      {"pairwise_distance.default(float32[b, 8], float32[8], keepdim=True)", "float32[b, 1]"},
      {"linalg_cross.default(float32[b, 3], float32[1, 3])", "float32[b, 3]"},
      {"cross.default(float32[2, 4], float32[2, 4])", "error"},
  });
}

}  // namespace metatrace::test
