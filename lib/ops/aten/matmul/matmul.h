#pragma once

#include "metatrace/ops/op_call.h"

namespace metatrace::aten {

/// Matrix products do not promote.
inline void requireSameDType(OpCall& op, const MetaTensor& a, const MetaTensor& b) {
  op.require(a.dtype() == b.dtype(), "dtypes differ: {} and {}", a.dtype(), b.dtype());
}

/// Two factors that BLAS multiplies. CUDA has no product of integers.
void requireFactors(OpCall& op, const MetaTensor& a, const MetaTensor& b);

inline void requireRank(OpCall& op, const MetaTensor& tensor, int64_t rank) {
  op.require(tensor.rank() == rank, "{} must have rank {}", tensor, rank);
}

/// The dtype of a product of two batches of matrices. Where there is nothing to add up, the CPU compares no dtypes.
DType batchedProductType(OpCall& op, const MetaTensor& a, const MetaTensor& b);

/// BLAS takes a matrix whose rows or columns are contiguous and do not overlap.
SymBool suitsBlas(const MetaTensor& matrices);

/// A new tensor, marked as conjugated if `isConj`. Eager computes the dot product of two lazily conjugated vectors as
/// the lazy conjugate of the plain one.
MetaTensor conjugatedIf(bool isConj, MetaTensor tensor);

/// How many numbers each element of a factor holds.
inline int64_t numbersPerElement(const MetaTensor& factor) { return factor.dtype() == DType::Float4E2M1FNx2 ? 2 : 1; }

/// `a * b`.
MetaTensor multiplyElements(OpCall& op, const MetaTensor& a, const MetaTensor& b);

void tensordotSteps(OpCall& op);
void innerSteps(OpCall& op);
void vecdotSteps(OpCall& op);
void bilinearSteps(OpCall& op);
/// `_trilinear` loops over one dimension. Each turn holds the product of the first two operands, and that of all three.
std::array<SymInt, 2> trilinearProductBytes(OpCall& op);
/// For `multi_dot` and `chain_matmul`.
void matrixChainSteps(OpCall& op);

void registerBlasRules(RuleTable& rules);
void registerContractionRules(RuleTable& rules);
void registerEinsumRules(RuleTable& rules);
void registerGroupedRules(RuleTable& rules);
void registerLinearRules(RuleTable& rules);
void registerOuterRules(RuleTable& rules);
void registerScaledRules(RuleTable& rules);

}  // namespace metatrace::aten
