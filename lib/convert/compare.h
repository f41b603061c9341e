#pragma once

#include "metatrace/convert/fake_tensor.h"

namespace metatrace {

/// As `firstDifference`, but without looking at bases, gradients and inner tensors.
std::optional<Difference> compareOwnFields(const RealTensor& real, const FakeTensor& fake, CompareOptions options = {});

}  // namespace metatrace
