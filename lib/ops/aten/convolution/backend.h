#pragma once

// Which of eager's convolution backends takes a call, as far as that shows in the layout of its results.
//
// The CPU is taken to be an x86-64 one on which oneDNN has 16-bit kernels, running one thread. CUDA is taken to have
// cuDNN enabled.

#include "aten/convolution/spatial.h"

namespace metatrace::aten {

/// One convolution of a batched input. Each list has an item for every spatial dimension.
struct Convolution {
  MetaTensor input;
  MetaTensor weight;
  bool isTransposed = false;
  SymInt groups = 1;
  Dims stride = {};
  Dims padding = {};
  Dims dilation = {};
  Dims outputPadding = {};
};

/// Whether a CPU convolution of a batch that is not empty goes to oneDNN.
SymBool usesOneDnn(const Convolution& conv);

/// The strides of a result of `sizes`: the output, or the gradient of the input or of the weight.
Strides convolutionStrides(OpCall& op, const Convolution& conv, const Dims& sizes);

}  // namespace metatrace::aten
