// Factorizations, inverses and solvers. LAPACK works by columns, so the matrices that they return are column-major.

#include "aten/linalg/linalg.h"
#include "broadcast.h"

namespace metatrace::aten {
namespace {

const MetaTensor& matrices(OpCall& op) {
  const MetaTensor& self = op.tensor(0);
  const DType real = toReal(self.dtype());
  op.require(self.rank() >= 2, "{} is no matrix or batch of them", self);
  op.require(real == DType::Float32 || real == DType::Float64, "{} cannot be factorized", self.dtype());
  if (!op.device().isCpu()) op.unsupported("the layout of a factorization is known only on the CPU");
  return self;
}

const MetaTensor& squareMatrices(OpCall& op) {
  const MetaTensor& self = matrices(op);
  op.requireEqual(self.size(-2), self.size(-1), "the sides of a square matrix");
  return self;
}

MetaTensor newColumnMajor(OpCall& op, const Dims& batch, SymInt rows, SymInt columns, DType dtype) {
  Dims strides = contiguousStrides(followedBy(batch, {columns, rows}));
  std::swap(strides[batch.size()], strides.back());
  return op.newDense(followedBy(batch, {rows, columns}), {strides}, dtype);
}

MetaTensor newFactor(OpCall& op, const MetaTensor& self, SymInt rows, SymInt columns) {
  return newColumnMajor(op, batchSizes(self), rows, columns, self.dtype());
}

MetaTensor newSquare(OpCall& op, const MetaTensor& self) { return newFactor(op, self, self.size(-1), self.size(-1)); }

MetaTensor newPerMatrix(OpCall& op, const MetaTensor& self, DType dtype, const Dims& sizes = {}) {
  return op.newContiguous(followedBy(batchSizes(self), sizes), dtype);
}

/// Real eigenvalues or singular values.
MetaTensor newSpectrum(OpCall& op, const MetaTensor& self) {
  return newPerMatrix(op, self, toReal(self.dtype()), {min(self.size(-2), self.size(-1))});
}

void returnLu(OpCall& op, const MetaTensor& self) {
  op.returns(newSquare(op, self), newPerMatrix(op, self, DType::Int32, {self.size(-1)}));
}

void returnStatus(OpCall& op) { op.returns(newPerMatrix(op, op.tensor(0), DType::Int32)); }

void squareResult(OpCall& op) { op.returns(newSquare(op, squareMatrices(op))); }

void squareResultAndStatus(OpCall& op) {
  squareResult(op);
  returnStatus(op);
}

void det(OpCall& op) { op.returns(newPerMatrix(op, squareMatrices(op), op.tensor(0).dtype())); }

void slogdet(OpCall& op) {
  det(op);
  op.returns(newPerMatrix(op, op.tensor(0), toReal(op.tensor(0).dtype())));
}

void eigvalsh(OpCall& op) {
  const std::string_view half = op.string("UPLO");
  op.require(half == "L" || half == "U" || half == "l" || half == "u", "UPLO must be 'L' or 'U', not '{}'", half);
  op.returns(newSpectrum(op, squareMatrices(op)));
}

void eigh(OpCall& op) {
  eigvalsh(op);
  const MetaTensor& self = op.tensor(0);
  op.returns(op.isNone("compute_v") || op.flag("compute_v") ? newSquare(op, self)
                                                            : op.newContiguous({0}, self.dtype()));
}

void svd(OpCall& op) {
  const MetaTensor& self = matrices(op);
  op.require(op.isNone("driver"), "only CUDA takes a driver");
  if (!op.isNone("compute_uv") && !op.flag("compute_uv"))
    return op.returns(op.newContiguous({0}, self.dtype()), newSpectrum(op, self), op.newContiguous({0}, self.dtype()));
  const SymInt rows = self.size(-2);
  const SymInt columns = self.size(-1);
  const bool isFull = op.flag("full_matrices");
  op.returns(newFactor(op, self, rows, isFull ? rows : min(rows, columns)), newSpectrum(op, self),
             newFactor(op, self, isFull ? columns : min(rows, columns), columns));
}

void qr(OpCall& op) {
  const MetaTensor& self = matrices(op);
  const std::string_view mode = op.string("mode");
  op.require(mode == "reduced" || mode == "complete" || mode == "r", "'{}' is no mode of QR", mode);
  const SymInt inner = mode == "complete" ? self.size(-2) : min(self.size(-2), self.size(-1));
  op.returns(mode == "r" ? op.newContiguous({0}, self.dtype()) : newFactor(op, self, self.size(-2), inner),
             newFactor(op, self, inner, self.size(-1)));
}

void solve(OpCall& op) {
  const MetaTensor& a = squareMatrices(op);
  const MetaTensor& b = op.tensor(1);
  const bool isLeft = op.flag("left");
  op.require(a.dtype() == b.dtype(), "dtypes differ: {} and {}", a.dtype(), b.dtype());
  op.require(b.rank() > 0, "the right-hand side has no dimensions");
  const Dims vectors = followedBy(batchSizes(a), {a.size(-1)});
  if (b.rank() == 1 || op.decide(areEqual(b.sizes(), vectors), "whether the right-hand side is a batch of vectors")) {
    op.require(isLeft, "vectors can only be solved for from the left");
    op.requireEqual(a.size(-1), b.size(-1), "the sizes of the two sides");
    if (a.rank() == 2) return op.returns(op.newContiguous(vectors, a.dtype()));
    // Eager lays a batch of vectors out as if it were a matrix.
    const Dims outer(std::span<const SymInt>(vectors).first(vectors.size() - 2));
    return op.returns(newColumnMajor(op, outer, a.size(-3), a.size(-1), a.dtype()));
  }
  op.requireEqual(a.size(-1), b.size(isLeft ? -2 : -1), "the sizes of the two sides");
  const Dims batch = broadcastSizes(op, batchSizes(b), batchSizes(a));
  op.returns(isLeft ? newColumnMajor(op, batch, b.size(-2), b.size(-1), a.dtype())
                    : op.newContiguous(followedBy(batch, {b.size(-2), b.size(-1)}), a.dtype()));
}

void solveTriangular(OpCall& op) {
  const MetaTensor& a = squareMatrices(op);
  const MetaTensor& b = op.tensor(1);
  op.require(b.rank() >= 2, "{} is no matrix or batch of them", b);
  op.requireEqual(a.size(-1), b.size(op.flag("left") ? -2 : -1), "the sizes of the two sides");
  if (a.isConj() || b.isConj() || a.dtype() != b.dtype())
    op.unsupported("conjugated views and mixed dtypes are not modelled");
  op.returns(newColumnMajor(op, broadcastSizes(op, batchSizes(b), batchSizes(a)), b.size(-2), b.size(-1), a.dtype()));
}

/// It ends in a matrix product, so it is row-major.
void pinv(OpCall& op) {
  const MetaTensor& self = matrices(op);
  if (op.flag("hermitian"))
    op.require((self.size(-2) == self.size(-1)) | (self.numel() == 0), "{} is not square", self);
  op.returns(newPerMatrix(op, self, self.dtype(), {self.size(-1), self.size(-2)}));
}

}  // namespace

void registerFactorizationRules(RuleTable& rules) {
  rules.add("aten.inverse.default", "(Tensor self) -> Tensor", squareResult);
  rules.add("aten.linalg_inv.default", "(Tensor A) -> Tensor", squareResult);
  rules.add("aten.linalg_inv_ex.default", "(Tensor A, *, bool check_errors=False) -> (Tensor inverse, Tensor info)",
            squareResultAndStatus);
  rules.add("aten.linalg_cholesky.default", "(Tensor self, *, bool upper=False) -> Tensor", squareResult);
  rules.add("aten.linalg_cholesky_ex.default",
            "(Tensor self, *, bool upper=False, bool check_errors=False) -> (Tensor L, Tensor info)",
            squareResultAndStatus);
  rules.add("aten._linalg_check_errors.default", "(Tensor info, str api_name, *, bool is_matrix) -> ()",
            [](OpCall&) {});

  rules.add("aten.det.default", "(Tensor self) -> Tensor", det);
  rules.add("aten.logdet.default", "(Tensor self) -> Tensor", det);
  rules.add("aten.linalg_det.default", "(Tensor A) -> Tensor", det);
  rules.add("aten._linalg_det.default", "(Tensor A) -> (Tensor result, Tensor LU, Tensor pivots)", [](OpCall& op) {
    det(op);
    returnLu(op, op.tensor(0));
  });
  rules.add("aten.slogdet.default", "(Tensor self) -> (Tensor sign, Tensor logabsdet)", slogdet);
  rules.add("aten.linalg_slogdet.default", "(Tensor A) -> (Tensor sign, Tensor logabsdet)", slogdet);
  rules.add("aten._linalg_slogdet.default", "(Tensor A) -> (Tensor sign, Tensor logabsdet, Tensor LU, Tensor pivots)",
            [](OpCall& op) {
              slogdet(op);
              returnLu(op, op.tensor(0));
            });

  rules.add("aten.linalg_eigvalsh.default", "(Tensor self, str UPLO=\"L\") -> Tensor", eigvalsh);
  rules.add("aten.linalg_eigh.default", "(Tensor self, str UPLO=\"L\") -> (Tensor eigenvalues, Tensor eigenvectors)",
            eigh);
  rules.add("aten._linalg_eigh.default",
            "(Tensor A, str UPLO=\"L\", bool compute_v=True) -> (Tensor eigenvalues, Tensor eigenvectors)", eigh);
  rules.add("aten.linalg_svdvals.default", "(Tensor A, *, str? driver=None) -> Tensor",
            [](OpCall& op) { op.returns(newSpectrum(op, matrices(op))); });
  rules.add("aten.linalg_svd.default",
            "(Tensor A, bool full_matrices=True, *, str? driver=None) -> (Tensor U, Tensor S, Tensor Vh)", svd);
  rules.add("aten._linalg_svd.default",
            "(Tensor A, bool full_matrices=False, bool compute_uv=True, *, str? driver=None) -> (Tensor U, Tensor S, "
            "Tensor Vh)",
            svd);
  rules.add("aten.linalg_qr.default", "(Tensor A, str mode='reduced') -> (Tensor Q, Tensor R)", qr);

  rules.add("aten.linalg_solve.default", "(Tensor A, Tensor B, *, bool left=True) -> Tensor", solve);
  rules.add("aten.linalg_solve_ex.default",
            "(Tensor A, Tensor B, *, bool left=True, bool check_errors=False) -> (Tensor result, Tensor info)",
            [](OpCall& op) {
              solve(op);
              returnStatus(op);
            });
  rules.add("aten._linalg_solve_ex.default",
            "(Tensor A, Tensor B, *, bool left=True, bool check_errors=False) -> (Tensor result, Tensor LU, Tensor "
            "pivots, Tensor info)",
            [](OpCall& op) {
              solve(op);
              returnLu(op, op.tensor(0));
              returnStatus(op);
            });
  rules.add("aten.linalg_solve_triangular.default",
            "(Tensor self, Tensor B, *, bool upper, bool left=True, bool unitriangular=False) -> Tensor",
            solveTriangular);
  rules.add("aten.pinverse.default", "(Tensor self, float rcond=1e-15) -> Tensor", pinv);
  rules.add("aten.linalg_pinv.default", "(Tensor self, float rcond, bool hermitian=False) -> Tensor", pinv);
  rules.add("aten.linalg_pinv.atol_rtol_float",
            "(Tensor self, *, float? atol=None, float? rtol=None, bool hermitian=False) -> Tensor", pinv);
  rules.add("aten.linalg_pinv.atol_rtol_tensor",
            "(Tensor self, *, Tensor? atol=None, Tensor? rtol=None, bool hermitian=False) -> Tensor", pinv);
}

}  // namespace metatrace::aten
