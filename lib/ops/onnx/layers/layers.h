#pragma once

// The laws of layers that standard operators and those of ONNX Runtime share.

#include "flops.h"
#include "onnx/values.h"

namespace metatrace::onnx {

inline constexpr std::string_view kDisputedSize = "a size on which the standard and ONNX Runtime disagree";

/// Those of `numpy.matmul`.
Dims matmulSizes(OpCall& op, const Dims& a, const Dims& b);
/// Reads the attributes `transA` and `transB`. The bias may be null.
Dims gemmSizes(OpCall& op, const MetaTensor& a, const MetaTensor& b, const MetaTensor* bias);

/// Reads `transA` and `transBatchA`, where the schema has them.
SymInt matmulFlops(OpCall& op);
/// For an operator whose sizes are `gemmSizes`.
inline SymInt gemmFlops(OpCall& op) { return 2 * op.tensor(0).numel() * op.result().size(1); }

/// These read `auto_pad`, `dilations`, `kernel_shape`, `pads`, `strides`, and `group` or `ceil_mode`. The input is
/// `[batch, channels, *spatial]`.
Dims convolutionSizes(OpCall& op, const Dims& input, const Dims& weight, const MetaTensor* bias);
Dims poolSizes(OpCall& op, const Dims& input);

}  // namespace metatrace::onnx
