#pragma once

// The three kernels that every Fourier transform is made of. `dims` are distinct and not negative. Their layouts are
// those of the CPU's MKL, and are unsupported on another device.

#include "metatrace/ops/op_call.h"

namespace metatrace::aten {

MetaTensor complexToComplex(OpCall& op, const MetaTensor& self, const Ints& dims);
/// A one-sided result has only the first half of the last transformed dimension.
MetaTensor realToComplex(OpCall& op, const MetaTensor& self, const Ints& dims, bool isOneSided);
MetaTensor complexToReal(OpCall& op, const MetaTensor& self, const Ints& dims, SymInt lastSize);

/// The parameter `dim`, wrapped. Requires that none is named twice.
Ints transformedDims(OpCall& op, const MetaTensor& self);

void registerFourierRules(RuleTable& rules);

}  // namespace metatrace::aten
