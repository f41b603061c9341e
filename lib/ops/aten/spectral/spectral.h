#pragma once

// The three kernels that every Fourier transform is made of. `dims` are distinct and not negative. Layouts are MKL's on
// the CPU and cuFFT's on CUDA, which the meta device imitates. They are unsupported on another device.

#include "metatrace/ops/op_call.h"

namespace metatrace::aten {

MetaTensor complexToComplex(OpCall& op, const MetaTensor& self, const Ints& dims);
/// A one-sided result has only the first half of the last transformed dimension.
MetaTensor realToComplex(OpCall& op, const MetaTensor& self, const Ints& dims, bool isOneSided);
MetaTensor complexToReal(OpCall& op, const MetaTensor& self, const Ints& dims, SymInt lastSize);

/// Requires that the device can transform `points` values of this dtype.
void requireTransformable(OpCall& op, DType dtype, SymInt points);

/// Returns a kernel's result, or what it becomes in a resized `out=` tensor. With `isMirrored` the kernel has computed
/// one side, and fills in the other.
void returnTransform(OpCall& op, const MetaTensor& result, bool isMirrored = false);

/// The parameter `dim`, wrapped. Requires that none is named twice.
Ints transformedDims(OpCall& op, const MetaTensor& self);

/// The CPU converts a real input if the transform `needsComplex`, and copies one whose batch dimensions cannot be
/// viewed as one. The temporaries are not known on CUDA, or for a transform that pads or has a real result.
SymInt transformScratch(OpCall& op, bool needsComplex);

inline Ints allButLast(const Ints& dims) { return std::span<const int64_t>(dims).first(dims.size() - 1); }

void registerFourierRules(RuleTable& rules);
void registerShortTimeRules(RuleTable& rules);

}  // namespace metatrace::aten
