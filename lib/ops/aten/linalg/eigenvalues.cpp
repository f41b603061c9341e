// Eigenvalues and eigenvectors.

#include "aten/linalg/linalg.h"

namespace metatrace::aten {
namespace {

void eigvalsh(OpCall& op) {
  const std::string_view half = op.string("UPLO");
  op.require(half == "L" || half == "U" || half == "l" || half == "u", "UPLO must be 'L' or 'U', not '{}'", half);
  const MetaTensor& self = squareMatrices(op);
  op.returns(newPerMatrix(op, self, toReal(self.dtype()), {self.size(-1)}));
}

void eigh(OpCall& op) {
  eigvalsh(op);
  const MetaTensor& self = op.tensor(0);
  op.returns(flagOrTrue(op, "compute_v") ? newColumnMajor(op, self.sizes(), self.dtype())
                                         : newOmitted(op, self.dtype()));
}

void eigvals(OpCall& op) {
  const MetaTensor& self = squareMatrices(op);
  op.returns(newPerMatrix(op, self, toComplex(self.dtype()), {self.size(-1)}));
}

/// Off the CPU the vectors are always copied from a temporary, which makes them row-major.
void eig(OpCall& op) {
  eigvals(op);
  const MetaTensor& self = op.tensor(0);
  const DType dtype = toComplex(self.dtype());
  op.returns(op.device().isCpu() ? newInDestination(op, self.sizes(), dtype, 1)
                                 : op.newContiguous(self.sizes(), dtype));
}

}  // namespace

void registerEigenvalueRules(RuleTable& rules) {
  rules.add("aten.linalg_eigvalsh.default", "(Tensor self, str UPLO=\"L\") -> Tensor", eigvalsh)
      .out()
      .autocast(CastPolicy::Float32, CastPolicy::None)
      .scratch(factorizationWorkspace);
  rules
      .add("aten.linalg_eigh.default", "(Tensor self, str UPLO=\"L\") -> (Tensor eigenvalues, Tensor eigenvectors)",
           eigh)
      .out("eigvals", {}, {"eigvals", "eigvecs"})
      .autocast(CastPolicy::Float32, CastPolicy::None)
      .scratch(factorizationWorkspace);
  rules
      .add("aten._linalg_eigh.default",
           "(Tensor A, str UPLO=\"L\", bool compute_v=True) -> (Tensor eigenvalues, Tensor eigenvectors)", eigh)
      .out("eigenvalues", {}, {"eigenvalues", "eigenvectors"})
      .scratch(factorizationWorkspace);
  rules.add("aten.linalg_eigvals.default", "(Tensor self) -> Tensor", eigvals)
      .out("out", kCopied)
      .autocast(CastPolicy::Float32, CastPolicy::None)
      .scratch(factorizationWorkspace);
  rules.add("aten._linalg_eigvals.default", "(Tensor self) -> Tensor", eigvals).scratch(factorizationWorkspace);
  rules.add("aten.linalg_eig.default", "(Tensor self) -> (Tensor eigenvalues, Tensor eigenvectors)", eig)
      .out("out", kCasts, {"eigenvalues", "eigenvectors"})
      .autocast(CastPolicy::Float32, CastPolicy::None)
      .scratch(factorizationWorkspace);
}

}  // namespace metatrace::aten
