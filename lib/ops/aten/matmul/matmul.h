#pragma once

#include "metatrace/ops/op_call.h"

namespace metatrace::aten {

/// Matrix products do not promote.
inline void requireSameDType(OpCall& op, const MetaTensor& a, const MetaTensor& b) {
  op.require(a.dtype() == b.dtype(), "dtypes differ: {} and {}", a.dtype(), b.dtype());
}

inline void requireRank(OpCall& op, const MetaTensor& tensor, int64_t rank) {
  op.require(tensor.rank() == rank, "{} must have rank {}", tensor, rank);
}

void registerBlasRules(RuleTable& rules);
void registerLinearRules(RuleTable& rules);

}  // namespace metatrace::aten
