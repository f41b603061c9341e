#pragma once

// What the files of the linear algebra family share. LAPACK and cuSOLVER work by columns, so most matrices that these
// operators return are column-major.

#include "metatrace/ops/op_call.h"

namespace metatrace::aten {

/// For an `out=` form that computes a temporary and copies it.
constexpr Writing kCopied = {.casts = true, .resizesContiguous = true};
/// For an `out=` form whose rule lays its results out with `newInDestination`.
constexpr Writing kCasts = {.casts = true};

/// The sizes of a batch of matrices, without the matrices' own two.
inline Dims batchSizes(const MetaTensor& self) {
  return Dims(std::span<const SymInt>(self.sizes()).first(self.rank() - 2));
}

inline Dims followedBy(Dims batch, const Dims& sizes) {
  batch.append(sizes);
  return batch;
}

inline SymInt shorterSide(const MetaTensor& self) { return min(self.size(-2), self.size(-1)); }

/// A flag that is true in the overloads that lack it.
inline bool flagOrTrue(OpCall& op, ArgKey key) { return op.isNone(key) || op.flag(key); }

void requireMatrices(OpCall& op, const MetaTensor& self);
void requireSquare(OpCall& op, const MetaTensor& self);
/// Single or double precision, real or complex.
void requireLapackType(OpCall& op, const MetaTensor& self);
/// Requires such a dtype only if there are elements to give LAPACK. Throws Unsupported where the layouts of the results
/// are not known.
void requireFactorizable(OpCall& op, const MetaTensor& self);

/// Requires what `newPivots` would give for the factors, in any integer dtype if `allowsAnyInteger`.
void requirePivots(OpCall& op, const MetaTensor& factors, const MetaTensor& pivots, bool allowsAnyInteger = false);

/// An operand that is checked to be a factorizable batch of matrices.
const MetaTensor& matrices(OpCall& op, ArgKey key = 0);
const MetaTensor& squareMatrices(OpCall& op, ArgKey key = 0);

SymBool isColumnMajor(OpCall& op, const MetaTensor& self);

/// A batch of vectors is laid out as if it were a matrix, as in eager.
MetaTensor newColumnMajor(OpCall& op, const Dims& sizes, DType dtype);
/// Column-major, with the batch and dtype of `self`.
MetaTensor newFactor(OpCall& op, const MetaTensor& self, SymInt rows, SymInt columns);
/// Contiguous, with `sizes` for each matrix of `self`.
MetaTensor newPerMatrix(OpCall& op, const MetaTensor& self, DType dtype, const Dims& sizes = {});
/// LAPACK's `info`.
inline MetaTensor newStatus(OpCall& op, const MetaTensor& self) { return newPerMatrix(op, self, DType::Int32); }
inline MetaTensor newPivots(OpCall& op, const MetaTensor& self) {
  return newPerMatrix(op, self, DType::Int32, {shorterSide(self)});
}
/// Stands for a result that was not asked for.
inline MetaTensor newOmitted(OpCall& op, DType dtype) { return op.newContiguous({0}, dtype); }

/// A result that autograd does not differentiate.
MetaTensor withoutGrad(const MetaTensor& result);

/// For an `out=` form that lets some of its destinations be expanded: requires that this one, if it exists and is not
/// resized, is not expanded where `condition` holds.
void requireUnexpanded(OpCall& op, size_t result, const Dims& sizes, SymBool condition = true);

/// Whether LAPACK can write a contiguous result straight into its destination, if it has one.
SymBool isWrittenDirectly(OpCall& op, size_t result, const Dims& sizes, DType dtype);
/// Column-major matrices for an operator that lays out only an empty destination of their dtype so, and only where
/// `isDirect`. Any other destination is resized to be contiguous, and gets a copy.
MetaTensor newInDestination(OpCall& op, const Dims& sizes, DType dtype, size_t result = 0, SymBool isDirect = true);

/// Whether the right-hand side `b` of a system with the matrices `a` holds vectors rather than matrices.
bool holdsVectors(OpCall& op, const MetaTensor& a, const MetaTensor& b);

/// For `Entry::scratch`: a factorisation works in copies of its operands and in a workspace that its library sizes.
[[noreturn]] SymInt factorizationWorkspace(OpCall& op);

void registerDistanceRules(RuleTable& rules);
void registerEigenvalueRules(RuleTable& rules);
void registerFactorizationRules(RuleTable& rules);
void registerInverseRules(RuleTable& rules);
void registerLeastSquaresRules(RuleTable& rules);
void registerPowerRules(RuleTable& rules);
void registerSingularValueRules(RuleTable& rules);
void registerSolverRules(RuleTable& rules);

}  // namespace metatrace::aten
