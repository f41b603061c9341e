#pragma once

#include "metatrace/ops/op_call.h"

namespace metatrace::aten {

/// The sizes of a batch of matrices, without the matrices' own two.
inline Dims batchSizes(const MetaTensor& self) {
  return Dims(std::span<const SymInt>(self.sizes()).first(self.rank() - 2));
}

inline Dims followedBy(Dims batch, const Dims& sizes) {
  batch.append(sizes);
  return batch;
}

void registerDistanceRules(RuleTable& rules);
void registerFactorizationRules(RuleTable& rules);

}  // namespace metatrace::aten
