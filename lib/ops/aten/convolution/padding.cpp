// Padding with a constant, or by reflecting, replicating or wrapping the input.

#include "aten/convolution/convolution.h"
#include "aten/convolution/spatial.h"
#include "aten/cuda/kernel_memory.h"
#include "aten/scratch.h"
#include "aten/views.h"
#include "traffic.h"

#include <llvm/ADT/STLExtras.h>

#include <array>

namespace metatrace::aten {
namespace {

/// In the order of `_pad_enum`'s numbers.
enum class Mode : uint8_t { Reflect, Replicate, Circular, Constant };
constexpr std::array<std::string_view, 4> kModeNames{"reflect", "replicate", "circular", "constant"};

/// The dimension that `amounts[index]` pads.
int64_t paddedDim(const MetaTensor& self, size_t index) { return self.rank() - 1 - static_cast<int64_t>(index / 2); }

Dims paddedSizes(OpCall& op, const MetaTensor& self, const Dims& amounts) {
  op.require(amounts.size() % 2 == 0, "the padding {} must come in pairs", amounts);
  op.require(amounts.size() <= 2 * self.sizes().size(), "the padding {} is too long for {} dimensions", amounts,
             self.rank());
  Dims sizes = self.sizes();
  for (size_t i = 0; i < amounts.size(); ++i) sizes[paddedDim(self, i)] += amounts[i];
  return sizes;
}

Dims borderSizes(OpCall& op, const MetaTensor& self, const Dims& amounts, Mode mode) {
  requireImageRank(op, self, amounts.size() / 2);
  Dims sizes = paddedSizes(op, self, amounts);
  SymBool hasExtent = false;
  for (size_t i = 0; i < amounts.size(); ++i) {
    const int64_t dim = paddedDim(self, i);
    if (mode == Mode::Reflect)
      op.require(amounts[i] < self.size(dim), "a size of {} cannot reflect {} elements", self.size(dim), amounts[i]);
    hasExtent |= sizes[dim] > 0;
  }
  op.require(hasExtent, "the padded sizes {} leave nothing", sizes);
  return sizes;
}

/// Reflection and replication.
MetaTensor borderPad(OpCall& op, const MetaTensor& self, const Dims& amounts, Mode mode) {
  requireImage(op, self, amounts.size() / 2);
  return newImage(op, self, borderSizes(op, self, amounts, mode), kOnCpu);
}

MetaTensor circularPad(OpCall& op, const MetaTensor& self, const Dims& amounts) {
  const Dims sizes = paddedSizes(op, self, amounts);
  requireImageRank(op, self, amounts.size() / 2);
  for (size_t i = 0; i < amounts.size(); ++i) {
    const SymInt size = self.size(paddedDim(self, i));
    op.require(amounts[i] <= size, "padding a size of {} by {} would wrap around more than once", size, amounts[i]);
  }
  return op.newContiguous(sizes, self.dtype());
}

MetaTensor padInMode(OpCall& op, Mode mode) {
  const MetaTensor& self = op.tensor(0);
  const Dims amounts = op.symInts("pad");
  if (mode == Mode::Constant) return constantPad(op, self, amounts);
  if (!op.isNone("value")) op.require(op.symFloat("value") == 0.0, "only constant padding takes a value");
  op.require(amounts.size() == 2 || amounts.size() == 4 || amounts.size() == 6,
             "only constant padding takes {} amounts", amounts.size());
  return mode == Mode::Circular ? circularPad(op, self, amounts) : borderPad(op, self, amounts, mode);
}

void pad(OpCall& op) {
  const auto* found = llvm::find(kModeNames, op.string("mode"));
  op.require(found != kModeNames.end(), "'{}' is no padding mode", op.string("mode"));
  op.returns(padInMode(op, static_cast<Mode>(found - kModeNames.begin())));
}

void padEnum(OpCall& op) {
  const int64_t mode = op.integer("mode");
  op.require(mode >= 0 && mode < std::ssize(kModeNames), "{} is no padding mode", mode);
  op.returns(padInMode(op, static_cast<Mode>(mode)));
}

CastPolicy borderPadPolicy(Mode mode, size_t count) {
  return mode == Mode::Replicate || count < 3 ? CastPolicy::Float32 : CastPolicy::None;
}

void padSteps(OpCall& op) {
  const std::string_view mode = op.string("mode");
  if (mode != "reflect" && mode != "replicate") return;
  if (!op.isNone("value")) op.require(op.symFloat("value") == 0.0, "only constant padding takes a value");
  const size_t count = op.symInts("pad").size();
  op.require(count == 2 || count == 4 || count == 6, "only constant padding takes {} amounts", count);
  op.returns(op.call(fmt::format("aten.{}_pad{}d.default", mode == "reflect" ? "reflection" : "replication", count / 2),
                     {op.arg(0), op.arg("pad")}));
}

void addBorderPad(RuleTable& rules, std::string_view name, Mode mode, size_t count) {
  const std::string tail = fmt::format("Tensor self, SymInt[{}] padding) -> Tensor", 2 * count);
  const Writing writing{.restrides = count > 1};
  const bool copiesOnCuda = mode == Mode::Reflect && count < 3;
  rules
      .add(fmt::format("aten.{}_pad{}d.default", name, count), "(" + tail,
           [=](OpCall& op) {
             op.returns(borderPad(op, op.tensor(0), exactList(op, "padding", 2 * count, "padding"), mode));
           })
      .out("out", writing)
      .autocast(borderPadPolicy(mode, count), CastPolicy::None)
      .scratch(mode == Mode::Reflect ? imageCopies({"self"}) : onCpu(imageCopies({"self"})))
      .onCuda(mode == Mode::Reflect ? cuda::resultsFirst({"self"}) : nullptr);
  rules
      .add(fmt::format("aten.{}_pad{}d_backward.default", name, count), "(Tensor grad_output, " + tail,
           [=](OpCall& op) {
             const MetaTensor& self = op.tensor("self");
             const Dims amounts = exactList(op, "padding", 2 * count, "padding");
             requireGradient(op, op.tensor(0), borderSizes(op, self, amounts, mode), self.dtype());
             op.returns(newImage(op, self, self.sizes(), kOnCpu));
           })
      .out("grad_input", writing, {"grad_input"})
      .traffic(operandsBut<1>)
      .scratch(onCpu(imageCopies({"grad_output"})))
      .onCuda(copiesOnCuda ? cuda::resultsFirst({"grad_output"}) : nullptr);
}

}  // namespace

MetaTensor constantPad(OpCall& op, const MetaTensor& self, const Dims& amounts) {
  const Dims sizes = paddedSizes(op, self, amounts);
  SymBool grows = false;
  SymBool crops = false;
  for (size_t i = 0; i < amounts.size(); i += 2) {
    const SymInt before = amounts[i];
    const SymInt after = amounts[i + 1];
    const SymInt size = self.size(paddedDim(self, i));
    op.require(size + min(before, 0) + min(after, 0) >= 0, "the padding {} crops more than the size {}", amounts, size);
    grows |= (before > 0) | (after > 0);
    crops |= (before < 0) | (after < 0);
  }

  // If nothing grows, eager clones the cropped input. That keeps an order of strides which is no memory format.
  if (!op.proves(!grows)) {
    Format format = suggestedFormat(op, self, sizes);
    if (op.proves(areEqual(self.strides(), denseStrides(self.sizes(), format.value)))) {
      const SymBool isExact = grows | ((!crops) & self.meta().hasExactUnitStrides);
      if (!op.proves(isExact)) format.hasExactUnitStrides &= isExact;
      return op.newDense(sizes, format.strides(sizes), self.dtype());
    }
    if (op.decideLayout(grows, "whether any padding is added"))
      return op.newDense(sizes, format.strides(sizes), self.dtype());
  }
  return op.newLike(self.view(sizes, self.strides(), self.offset()));
}

void registerPaddingRules(RuleTable& rules) {
  rules.add("aten.pad.default", "(Tensor self, SymInt[] pad, str mode=\"constant\", float? value=None) -> Tensor", pad)
      .autocast(CastPolicy::BySteps, CastPolicy::None)
      .steps(padSteps);
  rules.add("aten._pad_enum.default", "(Tensor self, SymInt[] pad, int mode, float? value=None) -> Tensor", padEnum);
  rules.add("aten.constant_pad_nd.default", "(Tensor self, SymInt[] pad, Scalar value=0) -> Tensor",
            [](OpCall& op) { op.returns(constantPad(op, op.tensor(0), op.symInts(1))); });
  rules.add("aten._pad_circular.default", "(Tensor self, SymInt[] pad) -> Tensor",
            [](OpCall& op) { op.returns(circularPad(op, op.tensor(0), op.symInts(1))); });
  for (const size_t count : {1, 2, 3}) {
    addBorderPad(rules, "reflection", Mode::Reflect, count);
    addBorderPad(rules, "replication", Mode::Replicate, count);
  }
}

}  // namespace metatrace::aten
