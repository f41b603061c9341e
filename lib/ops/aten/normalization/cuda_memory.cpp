#include "aten/normalization/cuda_memory.h"

#include "aten/cuda/staging.h"
#include "aten/eager.h"
#include "aten/releases.h"

namespace metatrace::aten::cuda {
namespace {

bool isReturned(const OpCall& op, size_t index) {
  return index < op.results().size() && std::holds_alternative<MetaTensor>(op.results()[index]);
}

/// With very many narrow rows, blocks write partial sums of each parameter's gradient. Their totals replace the
/// gradients that were allocated.
void sumPartialGradients(OpCall& op, Memory memory, SymInt rows, SymInt width) {
  const DType dtype = op.tensor("input").dtype();
  const int64_t partialBytes = isTorchSince({2, 16}) ? accumulatorBytes(dtype) : itemSize(dtype);
  const SymInt parts = min(floorDiv(32768, max(ceilDiv(width, 32), 1)), ceilDiv(rows, 32));
  std::array<Memory::Block, 3> replaced;
  for (const size_t index : {1, 2})
    if (isReturned(op, index)) replaced[index] = memory.take(denseBytes(op.result(index)));
  if (isReturned(op, 0)) memory.borrow(contiguousCopyBytes(op.tensor("grad_out")));
  for (const size_t index : {1, 2})
    if (isReturned(op, index)) memory.hold(parts * width * partialBytes);
  for (const size_t index : {1, 2}) {
    if (!isReturned(op, index)) continue;
    const bool isNarrowed = partialBytes != itemSize(dtype);
    const Memory::Block wide = memory.where(isNarrowed).take(width * partialBytes);
    if (!isNarrowed) memory.result(index);
    stageColumns(memory, parts, width, accumulatorBytes(dtype));
    if (isNarrowed) memory.result(index);
    replaced[index] = {};
  }
}

SymInt powerOfTwoBelow(SymInt value, int64_t most) {
  SymInt power = 1;
  for (int64_t next = 2; next <= most; next *= 2) power = select(value >= next, next, power);
  return power;
}

/// From 8 blocks on, those that share a channel exchange `statistics` numbers through a buffer.
void stageChannels(Memory memory, const MetaTensor& input, int64_t statistics) {
  if (memory.isSkipped()) return;
  constexpr int64_t kThreads = 512, kPerThread = 16;
  const SymInt channels = input.size(1);
  const SymInt rows = input.size(0) * product(std::span<const SymInt>(input.sizes()).subspan(2));
  // So many rows fill a block.
  const SymInt width = powerOfTwoBelow(channels, 32);
  const SymInt blocks = min(ceilDiv(rows * width, kThreads * kPerThread), 128);
  const Memory shared = memory.where(blocks >= 8);
  const Memory::Block partials = shared.take(statistics * channels * blocks * accumulatorBytes(input.dtype()));
  shared.borrow(ceilDiv(channels, width) * 4);
}

/// The generic kernels take `[batch, channels, positions]`.
SymInt flattenedCopyBytes(const MetaTensor& image) {
  return select(eager::areMergeable(image, 2, image.rank()), 0, denseBytes(image));
}

}  // namespace

void layerNormBackwardMemory(OpCall& op, Memory memory) {
  const MetaTensor& input = op.tensor("input");
  holdCopies(op, memory, std::array<ArgKey, 3>{"input", "weight", "bias"});
  memory.result(0);
  const size_t leading = input.sizes().size() - op.symInts("normalized_shape").size();
  const SymInt rows = product(std::span<const SymInt>(input.sizes()).first(leading));
  const SymInt width = product(op.symInts("normalized_shape"));
  if ((isReturned(op, 1) || isReturned(op, 2)) &&
      op.decideLayout((rows > 65536) & (floorDiv(width, 32) < gpu().multiprocessors / 2), "whether rows are many"))
    return sumPartialGradients(op, memory, rows, width);
  memory.results({1, 2});
  memory.hold(contiguousCopyBytes(op.tensor("grad_out")));
}

void groupNormMemory(OpCall& op, Memory memory) {
  const MetaTensor& input = op.tensor(0);
  const MemoryFormat format = formatOf(op, op.result());
  const SymInt perSample = op.symInt("N") * accumulatorBytes(input.dtype());
  memory.hold(formatCopyBytes(input, format));
  holdCopies(op, memory, std::array<ArgKey, 2>{"weight", "bias"});
  // The statistics before they are narrowed, and then a scale and a shift for each channel of each sample.
  const SymBool isImage = (op.symInt("HxW") != 1) | SymBool(input.rank() >= 4);
  const SymBool isAffine =
      (SymBool(!op.isNone("weight") || !op.isNone("bias")) & isImage) | SymBool(format != MemoryFormat::Contiguous);
  for (int i = 0; i < 2; ++i) memory.where(isReducedFloating(input.dtype())).hold(perSample * op.symInt("group"));
  for (int i = 0; i < 2; ++i) memory.where(isAffine).hold(perSample * op.symInt("C"));
}

void groupNormBackwardMemory(OpCall& op, Memory memory) {
  const MetaTensor& input = op.tensor("input");
  const MemoryFormat format = isTorchSince({2, 15}) ? formatOf(op, input) : MemoryFormat::Contiguous;
  memory.hold(formatCopyBytes(op.tensor("grad_out"), format));
  memory.hold(formatCopyBytes(input, format));
  holdCopies(op, memory, std::array<ArgKey, 1>{"weight"});
  memory.results({0, 1, 2});
  const SymInt perSample = op.symInt("N") * accumulatorBytes(input.dtype());
  const Memory spatial = memory.where(op.symInt("HxW") != 1);
  for (int i = 0; i < 2; ++i) spatial.hold(perSample * op.symInt("C"));
  if (!isReturned(op, 0)) return;
  for (int i = 0; i < 2; ++i) memory.hold(perSample * op.symInt("group"));
  if (!op.isNone("weight") && format == MemoryFormat::Contiguous) spatial.hold(perSample * op.symInt("C"));
}

SymBool hasInnermostChannels(const MetaTensor& input) {
  if (input.rank() != 4 && input.rank() != 5) return isContiguous(input) & (input.stride(1) == 1);
  return isContiguous(input, input.rank() == 4 ? MemoryFormat::ChannelsLast : MemoryFormat::ChannelsLast3d);
}

void batchNormMemory(OpCall& op, Memory memory) {
  const MetaTensor& input = op.tensor("input");
  const SymBool isPlain = isContiguous(input);
  const SymBool isInnermost = hasInnermostChannels(input) & ((!isPlain) | (input.stride(1) == 1));
  // Any other layout takes the generic kernels: a reduction in float32, and one with a number for each absent
  // parameter.
  const Memory generic = memory.where(!(isPlain | isInnermost));
  if (op.flag("training")) {
    stageChannels(memory.where(isInnermost), input, 4);
    const Memory::Block wide = generic.where(isReducedFloating(input.dtype())).take(denseBytes(input, DType::Float32));
    stageReduction(op, generic, input, ~uint64_t{2}, kMomentsBytes);
  }
  const MetaTensor* weight = op.optionalTensor("weight");
  if (!weight) generic.hold(accumulatorBytes(input.dtype()));
  if (op.isNone("bias")) generic.hold(weight ? itemSize(weight->dtype()) : accumulatorBytes(input.dtype()));
}

void cudnnBatchNormBackwardMemory(OpCall& op, Memory memory) {
  memory.hold(formatCopyBytes(op.tensor("grad_output"), formatOf(op, op.result())));
  memory.results({0, 1, 2});
}

void batchNormBackwardMemory(OpCall& op, Memory memory) {
  const MetaTensor& input = op.tensor("input");
  const MetaTensor& gradient = op.tensor(0);
  const bool reduces = op.flag("train") || op.flag("update") || isReturned(op, 1) || isReturned(op, 2);
  const bool isInnermost = op.decideLayout(hasInnermostChannels(input), "whether the channels are innermost");
  if (reduces && isReturned(op, 0) && !isInnermost) {
    memory.hold(flattenedCopyBytes(input));
    memory.hold(flattenedCopyBytes(gradient));
    return memory.results({0, 1, 2});
  }
  const SymInt statistic = input.size(1) * accumulatorBytes(input.dtype());
  const MetaTensor* saved = op.optionalTensor("save_mean");
  memory.where(saved ? saved->numel() == 0 : true).hold(statistic);
  if (reduces) {
    const bool areBothInnermost =
        isInnermost && op.decideLayout(hasInnermostChannels(gradient), "whether the channels are innermost");
    for (int i = 0; i < 2; ++i) memory.where(areBothInnermost || isReturned(op, 0)).hold(statistic);
    // That kernel computes the parameters' gradients even if they are not asked for.
    for (const size_t index : {1, 2}) {
      memory.result(index);
      if (areBothInnermost && !isReturned(op, index) && !op.isNone("weight"))
        memory.hold(denseBytes(op.tensor("weight")));
    }
    stageChannels(memory.where(areBothInnermost), input, 2);
  }
  memory.result(0);
}

}  // namespace metatrace::aten::cuda
