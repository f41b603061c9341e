// Moving elements between channels and pixels.

#include "aten/convolution/convolution.h"
#include "aten/convolution/spatial.h"
#include "aten/scratch.h"
#include "aten/views.h"

namespace metatrace::aten {
namespace {

SymInt checkedFactor(OpCall& op) {
  const SymInt factor = op.symInt(1);
  op.require(op.tensor(0).rank() >= 3, "the input must have at least 3 dimensions, not {}", op.tensor(0).rank());
  op.require(factor > 0, "the factor must be positive, not {}", factor);
  return factor;
}

SymInt divideExactly(OpCall& op, SymInt size, SymInt divisor) {
  op.require(mod(size, divisor) == 0, "the size {} is not divisible by {}", size, divisor);
  return floorDiv(size, divisor);
}

/// A result whose last three sizes are `image`.
MetaTensor newShuffled(OpCall& op, const Dims& image, KeepsFormat keeps) {
  const MetaTensor& self = op.tensor(0);
  if (op.device().isCpu() && self.rank() == 5)
    op.require(suggestMemoryFormat(op.env(), self) == MemoryFormat::Contiguous, "the input cannot be channels_last_3d");
  return newImage(op, self, withLastSizes(self.sizes(), image), keeps);
}

void pixelShuffle(OpCall& op) {
  const MetaTensor& self = op.tensor(0);
  const SymInt factor = checkedFactor(op);
  const Dims image{divideExactly(op, self.size(-3), factor * factor), self.size(-2) * factor, self.size(-1) * factor};
  op.returns(newShuffled(op, image, kOnCpu));
}

void pixelUnshuffle(OpCall& op) {
  const MetaTensor& self = op.tensor(0);
  const SymInt factor = checkedFactor(op);
  const Dims image{self.size(-3) * factor * factor, divideExactly(op, self.size(-2), factor),
                   divideExactly(op, self.size(-1), factor)};
  // The CPU copies an empty input, sizes and all.
  const bool isCopied = op.device().isCpu() && op.decide(self.numel() == 0, "whether the input is empty");
  op.returns(isCopied ? op.newLike(self) : newShuffled(op, image, {.onCpu = true, .onMeta = true}));
}

MetaTensor shuffleChannels(OpCall& op) {
  const MetaTensor& self = op.tensor(0);
  const SymInt groups = checkedFactor(op);
  const SymInt members = divideExactly(op, self.size(1), groups);
  if (!op.device().isCuda()) return newImage(op, self, self.sizes(), kOnCpu);
  // CUDA has no kernel for it. Its steps refuse images that cannot be viewed as rows, and may copy nothing.
  const MetaTensor rows = view(op, self, {self.size(0), groups, members, -1});
  const MetaTensor shuffled = reshape(op, contiguous(op, transpose(op, rows, 1, 2)), self.sizes());
  return shuffled.sharesStorageWith(self) ? shuffled : withoutBase(shuffled);
}

void channelShuffle(OpCall& op) {
  const MetaTensor& self = op.tensor(0);
  divideExactly(op, self.size(1), checkedFactor(op));
  const bool isEmpty = op.decideLayout(self.numel() == 0, "whether an empty input is returned as it is");
  op.returns(isEmpty ? alias(self) : shuffleChannels(op));
}

}  // namespace

void registerShuffleRules(RuleTable& rules) {
  rules.add("aten.pixel_shuffle.default", "(Tensor self, int upscale_factor) -> Tensor", pixelShuffle)
      .scratch(onCpu(imageCopies({"self"})));
  rules.add("aten.pixel_unshuffle.default", "(Tensor self, int downscale_factor) -> Tensor", pixelUnshuffle)
      .scratch(onCpu(imageCopies({"self"})));
  rules.add("aten.channel_shuffle.default", "(Tensor self, SymInt groups) -> Tensor", channelShuffle)
      .scratch(onCpu(imageCopies({"self"})));
  rules.add("aten.native_channel_shuffle.default", "(Tensor self, SymInt groups) -> Tensor",
            [](OpCall& op) { op.returns(shuffleChannels(op)); });
}

}  // namespace metatrace::aten
