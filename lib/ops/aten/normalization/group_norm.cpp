// Group normalisation.

#include "aten/convolution/spatial.h"
#include "aten/normalization/cuda_memory.h"
#include "aten/normalization/normalization.h"
#include "aten/releases.h"
#include "aten/scratch.h"

namespace metatrace::aten {
namespace {

/// Returns the dtype of the parameters.
DType check(OpCall& op, const MetaTensor& input, SymInt channels, SymInt groups) {
  op.require(groups > 0, "the number of groups must be positive, not {}", groups);
  op.require(mod(channels, groups) == 0, "{} channels do not split into {} groups", channels, groups);
  const TensorList parameters{op.optionalTensor("weight"), op.optionalTensor("bias")};
  for (const MetaTensor* parameter : parameters)
    if (parameter) op.requireEqual(parameter->sizes(), {channels}, "a parameter's sizes and the channels");
  requireOneDTypeOnCuda(op, input, parameters);
  return parameterType(op, input, parameters);
}

/// The native overloads are told the input's sizes once more.
DType checkNative(OpCall& op, const MetaTensor& input) {
  op.requireEqual(input.numel(), op.symInt("N") * op.symInt("C") * op.symInt("HxW"),
                  "the number of elements and N*C*HxW");
  return check(op, input, op.symInt("C"), op.symInt("group"));
}

void requireElementsInGroups(OpCall& op, SymInt channels, SymInt positions) {
  if (!refusesSince({2, 14})) return;
  op.require(channels > 0, "the input has no channels");
  op.require(positions > 0, "the input's channels are empty");
}

KeepsFormat groupNormFormats() { return {.onCpu = true, .onCuda = isTorchSince({2, 15})}; }

void groupNorm(OpCall& op) {
  const MetaTensor& input = op.tensor(0);
  op.require(input.rank() >= 2, "the input must have at least 2 dimensions, not {}", input.rank());
  check(op, input, input.size(1), op.symInt("num_groups"));
  requireElementsInGroups(op, input.size(1), product(std::span<const SymInt>(input.sizes()).subspan(2)));
  op.returns(newImage(op, input, input.sizes(), groupNormFormats()));
}

void nativeGroupNorm(OpCall& op) {
  const MetaTensor& input = op.tensor(0);
  const DType parameters = checkNative(op, input);
  const DType dtype = op.device().isCpu() ? parameters : input.dtype();
  const Dims statistics{op.symInt("N"), op.symInt("group")};
  const Format format =
      resultFormat(op, input, input.sizes(), {.onCpu = true, .onCuda = groupNormFormats().onCuda, .onMeta = true});
  requireElementsInGroups(op, op.symInt("C"), op.symInt("HxW"));
  if (refusesBefore({2, 14}) && !op.device().isMeta() && op.proves(!isContiguous(input, format.value)))
    op.fail("before PyTorch 2.14, the input must be contiguous");
  needContiguousOnMeta(op, input, format.value);
  op.returns(op.newDense(input.sizes(), format.strides(input.sizes()), input.dtype()),
             op.newContiguous(statistics, dtype), op.newContiguous(statistics, dtype));
}

void groupNormBackward(OpCall& op) {
  const MetaTensor& input = op.tensor("input");
  const DType dtype = checkNative(op, input);
  requireGradient(op, op.tensor(0), input.sizes(), input.dtype());
  for (const MetaTensor* statistic : {&op.tensor("mean"), &op.tensor("rstd")})
    op.requireEqual(statistic->numel(), op.symInt("N") * op.symInt("group"), "the numbers of statistics and of groups");
  const auto mask = outputMask(op, 3);
  needContiguousOnMeta(op, op.tensor(0));
  needContiguousOnMeta(op, input);
  op.require(!mask[1] || !op.isNone("weight") || op.device().isMeta(), "an absent weight has no gradient");
  op.returns(mask[0] ? newImage(op, input, input.sizes(), groupNormFormats()) : MetaTensor());
  for (const bool isWanted : {mask[1], mask[2]})
    op.returns(isWanted ? op.newContiguous({op.symInt("C")}, dtype) : MetaTensor());
}

void groupNormSteps(OpCall& op) {
  const MetaTensor& input = op.tensor(0);
  const SymInt area = product(std::span<const SymInt>(input.sizes()).subspan(2));
  MetaTensor source = input;
  if (op.device().isMeta() || !isTorchSince({2, 14})) {
    const MemoryFormat format = resultFormat(op, input, input.sizes(), groupNormFormats()).value;
    source = op.call("aten.contiguous.default", {input, named("memory_format", format)});
  }
  op.returns(op.call("aten.native_group_norm.default", {source, op.arg("weight"), op.arg("bias"), input.size(0),
                                                        input.size(1), area, op.arg("num_groups"), op.arg("eps")}));
}

}  // namespace

void registerGroupNormRules(RuleTable& rules) {
  rules
      .add("aten.group_norm.default",
           "(Tensor input, int num_groups, Tensor? weight=None, Tensor? bias=None, float eps=1e-05, "
           "bool cudnn_enabled=True) -> Tensor",
           groupNorm)
      .autocast(CastPolicy::None, CastPolicy::Float32)
      .steps(groupNormSteps);
  rules
      .add("aten.native_group_norm.default",
           "(Tensor input, Tensor? weight, Tensor? bias, SymInt N, SymInt C, SymInt HxW, int group, float eps) -> "
           "(Tensor, Tensor, Tensor)",
           nativeGroupNorm)
      .scratch(imageCopies({"input"}))
      .onCuda(cuda::groupNormMemory);
  rules
      .add("aten.native_group_norm_backward.default",
           "(Tensor grad_out, Tensor input, Tensor mean, Tensor rstd, Tensor? weight, SymInt N, SymInt C, SymInt HxW, "
           "int group, bool[3] output_mask) -> (Tensor, Tensor, Tensor)",
           groupNormBackward)
      .scratch(imageCopies({"grad_out", "input"}))
      .onCuda(cuda::groupNormBackwardMemory);
}

}  // namespace metatrace::aten
