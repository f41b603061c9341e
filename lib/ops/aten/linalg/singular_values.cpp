// The singular value decomposition, and what is computed from it: pseudo-inverses, ranks and condition numbers.

#include "aten/linalg/linalg.h"
#include "aten/matmul/matmul.h"
#include "aten/reduction/reduction.h"
#include "aten/views.h"
#include "broadcast.h"

#include <cmath>

namespace metatrace::aten {
namespace {

MetaTensor singularValues(OpCall& op) {
  const MetaTensor& self = matrices(op);
  requireInexact(op, self.dtype());
  if (!op.isNone("driver") && !op.device().isMeta()) {
    const std::string_view driver = op.string("driver");
    if (op.device().isCpu() || (driver != "gesvd" && driver != "gesvdj" && driver != "gesvda"))
      op.require(self.numel() == 0, "{} has no driver '{}'", op.device(), driver);
  }
  return newPerMatrix(op, self, toReal(self.dtype()), {shorterSide(self)});
}

MetaTensor newU(OpCall& op, const MetaTensor& self, bool isFull) {
  return newFactor(op, self, self.size(-2), isFull ? self.size(-2) : shorterSide(self));
}

/// cuSOLVER computes a column-major V, so its Vh is row-major. The meta kernel follows it.
MetaTensor newVh(OpCall& op, const MetaTensor& self, bool isFull) {
  const SymInt rows = isFull ? self.size(-1) : shorterSide(self);
  return op.device().isCpu() ? newFactor(op, self, rows, self.size(-1))
                             : newPerMatrix(op, self, self.dtype(), {rows, self.size(-1)});
}

void svd(OpCall& op) {
  const MetaTensor values = singularValues(op);
  const MetaTensor& self = op.tensor(0);
  if (!flagOrTrue(op, "compute_uv"))
    return op.returns(newOmitted(op, self.dtype()), values, newOmitted(op, self.dtype()));
  const bool isFull = op.flag("full_matrices");
  op.returns(newU(op, self, isFull), values, newVh(op, self, isFull));
}

/// `torch.svd` returns V, as a view of Vh, and square zeros for the factors that it does not compute.
void legacySvd(OpCall& op) {
  const MetaTensor values = singularValues(op);
  const MetaTensor& self = op.tensor(0);
  auto adjoint = [&](const MetaTensor& vh) { return conjugatedIf(isComplex(vh.dtype()), transpose(op, vh, -2, -1)); };
  auto zeros = [&](SymInt side) { return withoutGrad(newPerMatrix(op, self, self.dtype(), {side, side})); };
  requireUnexpanded(op, 1, values.sizes());
  if (!op.flag("compute_uv"))
    return op.returns(zeros(self.size(-2)), values,
                      op.destination() ? zeros(self.size(-1)) : adjoint(zeros(self.size(-1))));
  const MetaTensor u = newU(op, self, !op.flag("some"));
  const MetaTensor v = adjoint(newVh(op, self, !op.flag("some")));
  requireUnexpanded(op, 0, u.sizes());
  requireUnexpanded(op, 2, v.sizes());
  op.returns(u, values, v);
}

/// Checks the operands of `pinv` or `matrix_rank`, and returns the batch, which broadcasts against tolerances that are
/// tensors. Empty matrices are never compared with those.
Dims batchWithTolerances(OpCall& op) {
  const MetaTensor& self = matrices(op);
  const SymBool isEmpty = self.numel() == 0;
  if (op.flag("hermitian")) op.require((self.size(-2) == self.size(-1)) | isEmpty, "{} is not square", self);
  Dims batch = batchSizes(self);
  for (const int position : {1, 2}) {
    if (!op.arg(position).isTensor()) continue;
    const MetaTensor& tolerance = op.tensor(position);
    op.require(!isComplex(tolerance.dtype()), "a tolerance cannot be {}", tolerance.dtype());
    if (!op.proves(broadcastsTo(tolerance.sizes(), batch)) && !op.decide(isEmpty, "whether the input is empty"))
      batch = broadcastSizes(op, batch, tolerance.sizes());
  }
  return batch;
}

/// It ends in a matrix product, so it is row-major.
void pinv(OpCall& op) {
  const Dims batch = batchWithTolerances(op);
  const MetaTensor& self = op.tensor(0);
  requireLapackType(op, self);
  op.returns(op.newContiguous(followedBy(batch, {self.size(-1), self.size(-2)}), self.dtype()));
}

/// A matrix with orthonormal columns, and a Hermitian one. Both are products, and so row-major.
void polar(OpCall& op) {
  const MetaTensor& self = matrices(op);
  requireLapackType(op, self);
  op.require(self.size(-2) >= self.size(-1), "{} has more columns than rows", self);
  op.returns(op.newContiguous(self.sizes(), self.dtype()),
             newPerMatrix(op, self, self.dtype(), {self.size(-1), self.size(-1)}));
}

void matrixRank(OpCall& op) {
  if (op.isNone("tol") && op.isNone("rtol")) requireLapackType(op, op.tensor(0));  // The default is its epsilon.
  op.returns(op.newContiguous(batchWithTolerances(op), DType::Int64));
}

/// Any norm but the spectral ones needs the inverse.
void cond(OpCall& op) {
  const MetaTensor& self = matrices(op);
  if (op.arg("p").kind() == Arg::Kind::String) {
    op.require(op.string("p") == "fro" || op.string("p") == "nuc", "there is no matrix norm '{}'", op.string("p"));
    requireSquare(op, self);
  } else if (!op.isNone("p")) {
    op.require(op.arg("p").kind() != Arg::Kind::Complex, "the order must be real");
    const double magnitude = std::abs(op.real("p"));
    op.require(magnitude == 1 || magnitude == 2 || std::isinf(magnitude), "there is no matrix norm of order {}",
               op.real("p"));
    if (magnitude != 2) op.require((self.size(-2) == self.size(-1)) | (self.numel() == 0), "{} is not square", self);
  }
  op.returns(newPerMatrix(op, self, toReal(self.dtype())));
}

void nuclearNorm(OpCall& op) {
  const MetaTensor& self = matrices(op);
  requireLapackType(op, self);
  const Ints dims = op.isNone("dim") ? Ints{-2, -1} : op.integers("dim");
  op.require(dims.size() == 2, "2 dimensions must be named, not {}", dims.size());
  const Dims sizes = reducedSizes(self.sizes(), DimSet::of(op, dims, self.rank()), op.flag("keepdim"));
  op.returns(op.newDense(sizes, {contiguousStrides(sizes), !op.flag("keepdim")}, toReal(self.dtype())));
}

}  // namespace

void registerSingularValueRules(RuleTable& rules) {
  rules
      .add("aten.linalg_svdvals.default", "(Tensor A, *, str? driver=None) -> Tensor",
           [](OpCall& op) { op.returns(singularValues(op)); })
      .out()
      .autocast(CastPolicy::Float32, CastPolicy::None)
      .scratch(factorizationWorkspace);
  rules
      .add("aten.linalg_svd.default",
           "(Tensor A, bool full_matrices=True, *, str? driver=None) -> (Tensor U, Tensor S, Tensor Vh)", svd)
      .out("U", {}, {"U", "S", "Vh"})
      .autocast(CastPolicy::Float32, CastPolicy::None)
      .scratch(factorizationWorkspace);
  rules
      .add("aten._linalg_svd.default",
           "(Tensor A, bool full_matrices=False, bool compute_uv=True, *, str? driver=None) -> (Tensor U, Tensor S, "
           "Tensor Vh)",
           svd)
      .out("U", {}, {"U", "S", "Vh"})
      .scratch(factorizationWorkspace);
  rules
      .add("aten.svd.default", "(Tensor self, bool some=True, bool compute_uv=True) -> (Tensor U, Tensor S, Tensor V)",
           legacySvd)
      .out("U", kUnchecked, {"U", "S", "V"})
      .autocast(CastPolicy::Float32, CastPolicy::None)
      .scratch(factorizationWorkspace);

  constexpr std::string_view kWithFloats =
      "(Tensor self, *, float? atol=None, float? rtol=None, bool hermitian=False) -> Tensor";
  rules.add("aten.pinverse.default", "(Tensor self, float rcond=1e-15) -> Tensor", pinv)
      .autocast(CastPolicy::Float32, CastPolicy::None)
      .scratch(factorizationWorkspace);
  rules.add("aten.linalg_pinv.default", "(Tensor self, float rcond, bool hermitian=False) -> Tensor", pinv)
      .out("out", kCopied)
      .autocast(CastPolicy::Unknown)
      .scratch(factorizationWorkspace);
  rules.add("aten.linalg_pinv.rcond_tensor", "(Tensor self, Tensor rcond, bool hermitian=False) -> Tensor", pinv)
      .out("out_rcond_tensor", kCopied)
      .autocast(CastPolicy::Unknown)
      .scratch(factorizationWorkspace);
  rules.add("aten.linalg_pinv.atol_rtol_float", kWithFloats, pinv)
      .out("atol_rtol_float_out", kCopied)
      .autocast(CastPolicy::Unknown)
      .scratch(factorizationWorkspace);
  rules
      .add("aten.linalg_pinv.atol_rtol_tensor",
           "(Tensor self, *, Tensor? atol=None, Tensor? rtol=None, bool hermitian=False) -> Tensor", pinv)
      .out("atol_rtol_tensor_out", kCopied)
      .autocast(CastPolicy::Unknown)
      .scratch(factorizationWorkspace);

  rules.add("aten.linalg_polar.default", "(Tensor A) -> (Tensor U, Tensor H)", polar)
      .out("out", {}, {"U", "H"})
      .scratch(factorizationWorkspace);

  constexpr Writing kSummed = {.casts = true, .allowsExpanded = true};
  rules.add("aten.linalg_matrix_rank.default", "(Tensor self, float tol, bool hermitian=False) -> Tensor", matrixRank)
      .out("out", kSummed)
      .autocast(CastPolicy::Float32, CastPolicy::None)
      .scratch(factorizationWorkspace);
  rules
      .add("aten.linalg_matrix_rank.tol_tensor", "(Tensor input, Tensor tol, bool hermitian=False) -> Tensor",
           matrixRank)
      .out("out_tol_tensor", kSummed)
      .autocast(CastPolicy::Float32, CastPolicy::None)
      .scratch(factorizationWorkspace);
  rules.add("aten.linalg_matrix_rank.atol_rtol_float", kWithFloats, matrixRank)
      .out("atol_rtol_float_out", kSummed)
      .autocast(CastPolicy::Float32, CastPolicy::None)
      .scratch(factorizationWorkspace);
  rules
      .add("aten.linalg_matrix_rank.atol_rtol_tensor",
           "(Tensor input, *, Tensor? atol=None, Tensor? rtol=None, bool hermitian=False) -> Tensor", matrixRank)
      .out("atol_rtol_tensor_out", kSummed)
      .autocast(CastPolicy::Float32, CastPolicy::None)
      .scratch(factorizationWorkspace);

  rules.add("aten.linalg_cond.default", "(Tensor self, Scalar? p=None) -> Tensor", cond)
      .out("out", kCopied)
      .autocast(CastPolicy::Float32, CastPolicy::None)
      .scratch(factorizationWorkspace);
  rules.add("aten.linalg_cond.p_str", "(Tensor self, str p) -> Tensor", cond)
      .out("p_str_out", kCopied)
      .autocast(CastPolicy::Float32, CastPolicy::None)
      .scratch(factorizationWorkspace);
  rules.add("aten.nuclear_norm.default", "(Tensor self, bool keepdim=False) -> Tensor", nuclearNorm)
      .out()
      .autocast(CastPolicy::None, CastPolicy::Float32)
      .scratch(factorizationWorkspace);
  rules.add("aten.nuclear_norm.dim", "(Tensor self, int[2] dim, bool keepdim=False) -> Tensor", nuclearNorm)
      .out("dim_out")
      .autocast(CastPolicy::None, CastPolicy::Float32)
      .scratch(factorizationWorkspace);
}

}  // namespace metatrace::aten
