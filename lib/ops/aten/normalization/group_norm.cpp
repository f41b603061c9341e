// Group normalisation.

#include "aten/convolution/spatial.h"
#include "aten/normalization/normalization.h"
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
  return parameterType(op, input, parameters);
}

/// The native overloads are told the input's sizes once more.
DType checkNative(OpCall& op, const MetaTensor& input) {
  op.requireEqual(input.numel(), op.symInt("N") * op.symInt("C") * op.symInt("HxW"),
                  "the number of elements and N*C*HxW");
  return check(op, input, op.symInt("C"), op.symInt("group"));
}

void groupNorm(OpCall& op) {
  const MetaTensor& input = op.tensor(0);
  op.require(input.rank() >= 2, "the input must have at least 2 dimensions, not {}", input.rank());
  check(op, input, input.size(1), op.symInt("num_groups"));
  op.returns(newImage(op, input, input.sizes(), kOnCpu));
}

void nativeGroupNorm(OpCall& op) {
  const MetaTensor& input = op.tensor(0);
  const DType parameters = checkNative(op, input);
  const DType dtype = op.device().isCpu() ? parameters : input.dtype();
  const Dims statistics{op.symInt("N"), op.symInt("group")};
  const Format format = resultFormat(op, input, input.sizes(), {.onCpu = true, .onMeta = true});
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
  op.returns(mask[0] ? newImage(op, input, input.sizes(), kOnCpu) : MetaTensor());
  for (const bool isWanted : {mask[1], mask[2]})
    op.returns(isWanted ? op.newContiguous({op.symInt("C")}, dtype) : MetaTensor());
}

void groupNormSteps(OpCall& op) {
  const MetaTensor& input = op.tensor(0);
  const SymInt area = product(std::span<const SymInt>(input.sizes()).subspan(2));
  const MetaTensor source = op.device().isMeta() ? op.call("aten.contiguous.default", {input}) : input;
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
      .scratch(imageCopies({"input"}));
  rules
      .add("aten.native_group_norm_backward.default",
           "(Tensor grad_out, Tensor input, Tensor mean, Tensor rstd, Tensor? weight, SymInt N, SymInt C, SymInt HxW, "
           "int group, bool[3] output_mask) -> (Tensor, Tensor, Tensor)",
           groupNormBackward)
      .scratch(imageCopies({"grad_out", "input"}));
}

}  // namespace metatrace::aten
