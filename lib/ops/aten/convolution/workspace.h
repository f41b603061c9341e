#pragma once

// The memory that a convolution holds while it runs, beside its operands and results.
//
// PyTorch's own CPU kernels are followed exactly. oneDNN's vary by processor, and these are its kernels for AVX2,
// without their scratchpads, which do not grow with the batch. cuDNN's workspace is not known.

#include "aten/convolution/backend.h"

namespace metatrace::aten {

/// `sizes` are those of the output.
SymInt forwardWorkspace(OpCall& op, const Convolution& conv, const Dims& sizes);

/// Which gradients a backward pass computes. That of the bias takes no workspace of its own.
struct Gradients {
  bool ofInput;
  bool ofWeight;
  bool ofBias;
};

SymInt backwardWorkspace(OpCall& op, const Convolution& conv, const MetaTensor& gradient, Gradients wanted);

}  // namespace metatrace::aten
