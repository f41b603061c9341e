#include "aten/convolution/cuda_memory.h"

#include "aten/cuda/staging.h"
#include "aten/views.h"

namespace metatrace::aten::cuda {
namespace {

/// cuDNN takes a depthwise convolution in float16 if it has enough channels and a common filter.
SymBool suitsCudnnDepthwise(const Convolution& conv) {
  if (conv.input.dtype() != DType::Float16 || conv.input.rank() == 5) return false;
  SymBool suits = conv.input.size(1) >= 32;
  for (const SymInt dilation : conv.dilation) suits &= dilation == 1;
  const SymInt stride = conv.stride.back();
  if (conv.input.rank() == 3) return suits & (stride == 1);
  const SymInt filter = conv.weight.size(3);
  return suits & (conv.weight.size(2) == filter) & ((filter == 1) | (filter == 3) | (filter == 5)) &
         (conv.input.size(3) >= 7) & (conv.stride[0] == stride) &
         ((stride == 1) | ((stride == 2) & (conv.input.size(1) >= 256)));
}

/// Whether PyTorch's own depthwise kernel runs, which allocates in another order than cuDNN's.
bool isOwnDepthwise(OpCall& op, const Convolution& conv, MemoryFormat format) {
  return !conv.isTransposed && format == MemoryFormat::Contiguous &&
         op.decideLayout((conv.groups > 1) & (conv.groups == conv.input.size(1)) & !suitsCudnnDepthwise(conv),
                         "which backend runs the convolution");
}

MemoryFormat backendFormatOf(OpCall& op, const Convolution& conv, const Dims& sizes) {
  if (isComplex(conv.input.dtype())) op.unsupported("its three real convolutions are not modelled");
  if (op.decideLayout(hasBigOutputPadding(conv), "which backend runs the convolution"))
    op.unsupported("the columns of PyTorch's own kernel are not modelled");
  return formatOf(op, op.newDense(sizes, outputStrides(op, conv, sizes), conv.input.dtype()));
}

}  // namespace

void convolutionMemory(OpCall& op, Memory memory, const Convolution& conv, const Dims& sizes) {
  const MemoryFormat format = backendFormatOf(op, conv, sizes);
  const bool isOwn = isOwnDepthwise(op, conv, format);
  memory.hold(formatCopyBytes(conv.input, format));
  if (!isOwn) memory.result();
  memory.hold(formatCopyBytes(conv.weight, format));
  if (!isOwn) return;
  holdCopies(op, memory, std::array<ArgKey, 1>{"bias"});
  memory.result();
}

void convolutionBackwardMemory(OpCall& op, Memory memory, const Convolution& conv, Gradients wanted) {
  const MetaTensor& gradient = op.tensor(0);
  const MemoryFormat format = backendFormatOf(op, conv, gradient.sizes());
  // A sequence is made contiguous before a backend is picked.
  const bool isSequence = conv.input.rank() == 3;
  if (isSequence) memory.hold(contiguousCopyBytes(conv.input));
  const Memory ofInput = memory.where(!isSequence && wanted.ofWeight);
  if (isOwnDepthwise(op, conv, format)) {
    const Memory::Block dense = memory.take(contiguousCopyBytes(gradient));
    Memory::Block copy = ofInput.take(contiguousCopyBytes(conv.input));
    memory.result(1);
    copy = {};
    copy = memory.where(wanted.ofInput).take(contiguousCopyBytes(conv.weight));
    memory.result(0);
  } else {
    const Memory::Block input = ofInput.take(formatCopyBytes(conv.input, format));
    // The gradient is converted once if it passes for another format than the input. If it then still does not suit
    // the backend, each kernel copies it.
    auto guessed = [&](const MetaTensor& image) {
      return suggestMemoryFormat(op.env(), isSequence ? unsqueeze(op, image, 2) : image);
    };
    const bool isInputCopied = isSequence || (wanted.ofWeight && !op.proves(isContiguous(conv.input, format)));
    const MemoryFormat first = conv.isTransposed || isInputCopied ? format : guessed(conv.input);
    const bool isConverted =
        conv.isTransposed ? !op.proves(formatCopyBytes(gradient, format) == 0) : guessed(gradient) != first;
    const Memory::Block converted =
        memory.where(isConverted).take(conv.isTransposed ? formatCopyBytes(gradient, format) : denseBytes(gradient));
    const SymInt copy =
        formatCopyBytes(isConverted ? op.newDense(gradient.sizes(), first, gradient.dtype()) : gradient, format);
    memory.result(0);
    {
      const Memory::Block weight = memory.where(wanted.ofInput).take(formatCopyBytes(conv.weight, format));
      memory.where(wanted.ofInput).borrow(copy);
    }
    const Memory::Block dense = memory.where(wanted.ofWeight).take(copy);
    memory.result(1);
  }
  memory.result(2);
  stageReduction(op, memory.where(wanted.ofBias), gradient, ~uint64_t{2}, accumulatorBytes(gradient.dtype()));
}

}  // namespace metatrace::aten::cuda
