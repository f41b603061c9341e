// Softmax and its logarithm. Every result is contiguous, unless there is a mask.

#include "aten/cuda/uncounted.h"
#include "aten/eager.h"
#include "aten/reduction/cuda_memory.h"
#include "aten/reduction/reduction.h"
#include "aten/scratch.h"

namespace metatrace::aten {
namespace {

MetaTensor normalized(OpCall& op, DType dtype) {
  const MetaTensor& self = op.tensor(0);
  op.wrapDim(op.integer("dim"), self.rank());
  if (!isFloating(dtype) && !op.device().isMeta())
    op.require(self.numel() == 0, "the dtype must be floating, not {}", dtype);
  return op.newContiguous(self.sizes(), dtype);
}

void softmax(OpCall& op) { op.returns(normalized(op, op.optionalDType(2).value_or(op.tensor(0).dtype()))); }

void softmaxKernel(OpCall& op) {
  const DType dtype = op.tensor(0).dtype();
  if (!op.flag(2)) return op.returns(normalized(op, dtype));
  op.require(!op.device().isCpu(), "half_to_float is not supported on the CPU");
  op.require(dtype == DType::Float16, "half_to_float needs float16, not {}", dtype);
  op.returns(normalized(op, DType::Float32));
}

void softmaxBackward(OpCall& op) {
  const DType dtype = op.tensor(0).dtype();
  const bool wasWidened = dtype == DType::Float32 && op.arg("input_dtype").dtype() == DType::Float16;
  if (op.device().isCpu() && (wasWidened || op.tensor("output").dtype() != dtype))
    op.require(op.tensor(0).numel() == 0, "the gradient, the output and the input must have one dtype on the CPU");
  if (op.device().isCuda()) {
    op.require(wasWidened || op.arg("input_dtype").dtype() == dtype, "a gradient of {} does not suit the input", dtype);
    if (op.tensor("output").dtype() != dtype)
      op.require(op.tensor(0).numel() == 0, "the gradient and the output must have one dtype");
  }
  op.returns(normalized(op, wasWidened ? DType::Float16 : dtype));
}

/// The mask is `[length, length]` for attention, `[batch, length]` for padding, or else as large as the input.
void maskedSoftmax(OpCall& op) {
  const MetaTensor& self = op.tensor(0);
  const MetaTensor& mask = op.tensor("mask");
  op.require(mask.dtype() == DType::Bool, "the mask must be bool, not {}", mask.dtype());
  op.wrapDim(op.optionalInteger("dim").value_or(0), self.rank());
  const int64_t type = op.optionalInteger("mask_type").value_or(2);
  op.require(type >= 0 && type <= 2, "mask_type must be 0, 1 or 2, not {}", type);
  const bool isMatrix = type != 2 && mask.rank() == 2 && self.rank() == 4;
  op.requireEqual(mask.sizes(), isMatrix ? Dims{self.size(type == 0 ? 2 : 0), self.size(2)} : self.sizes(),
                  "the given and the needed sizes of the mask");
  op.returns(op.newLike(self));
}

void maskedSoftmaxBackward(OpCall& op) {
  const MetaTensor& grad = op.tensor(0);
  op.requireEqual(grad.sizes(), op.tensor("mask").sizes(), "the sizes of the gradient and the mask");
  op.wrapDim(op.optionalInteger("dim").value_or(0), grad.rank());
  op.returns(op.newContiguous(grad.sizes(), grad.dtype()));
}

/// CUDA's kernel widens float16 as it reads. Any other conversion is a copy.
RuleFunction softmaxSteps(std::string_view kernel) {
  return [kernel](OpCall& op) {
    const MetaTensor& self = op.tensor(0);
    const DType dtype = op.optionalDType(2).value_or(self.dtype());
    const bool widens = op.device().isCuda() && self.dtype() == DType::Float16 && dtype == DType::Float32;
    op.returns(op.call(kernel, {widens ? self : eager::to(op, self, dtype), op.arg("dim"), widens}));
  };
}

/// Zeroes the rows that are masked out whole.
void safeSoftmaxSteps(OpCall& op) {
  const MetaTensor self = eager::anyLayout(op, op.tensor(0));
  const MetaTensor result = op.call("aten.softmax.int", {self, op.arg("dim"), op.arg("dtype")});
  const MetaTensor isMasked = op.call("aten.isneginf.default", {self});
  const MetaTensor isRowMasked = op.call("aten.all.dim", {isMasked, op.arg("dim"), true});
  if (!op.device().isCuda()) return op.returns(op.call("aten.masked_fill_.Scalar", {result, isRowMasked, 0}));
  const MetaTensor zero = op.call("aten.new_zeros.default", {result, Dims{}});
  op.returns(op.call("aten.masked_fill_.Tensor", {result, isRowMasked, zero}));
}

}  // namespace

void registerSoftmaxRules(RuleTable& rules) {
  constexpr std::string_view kSoftmax = "(Tensor self, int dim, ScalarType? dtype=None) -> Tensor";
  rules.add("aten.softmax.int", kSoftmax, softmax)
      .out("int_out")
      .autocast(CastPolicy::None, CastPolicy::Float32Result)
      .steps(softmaxSteps("aten._softmax.default"));
  rules.add("aten.log_softmax.int", kSoftmax, softmax)
      .out("int_out")
      .autocast(CastPolicy::None, CastPolicy::Float32Result)
      .steps(softmaxSteps("aten._log_softmax.default"));
  rules.add("aten._safe_softmax.default", kSoftmax, softmax)
      .autocast(CastPolicy::None, CastPolicy::BySteps)
      .steps(safeSoftmaxSteps);
  rules.add("aten.special_softmax.default", kSoftmax, softmax)
      .autocast(CastPolicy::None, CastPolicy::BySteps)
      .steps(eager::forwardsTo("aten.softmax.int"));
  rules.add("aten.special_log_softmax.default", "(Tensor self, int dim, *, ScalarType? dtype=None) -> Tensor", softmax)
      .autocast(CastPolicy::None, CastPolicy::BySteps)
      .steps(eager::forwardsTo("aten.log_softmax.int"));
  for (const char* name : {"aten._softmax.default", "aten._log_softmax.default"})
    rules.add(name, "(Tensor self, int dim, bool half_to_float) -> Tensor", softmaxKernel)
        .out()
        .scratch(contiguousCopies({"self"}))
        .onCuda(cuda::resultsFirst({"self"}));

  constexpr std::string_view kBackward =
      "(Tensor grad_output, Tensor output, int dim, ScalarType input_dtype) -> Tensor";
  auto withEqualSizes = [](OpCall& op) {
    op.requireEqual(op.tensor(0).sizes(), op.tensor(1).sizes(), "the sizes of the gradient and the output");
    softmaxBackward(op);
  };
  rules.add("aten._softmax_backward_data.default", kBackward, withEqualSizes)
      .out("out", {}, {"grad_input"})
      .scratch(contiguousCopies({"grad_output", "output"}))
      .onCuda(cuda::softmaxBackwardMemory);
  rules.add("aten._log_softmax_backward_data.default", kBackward, softmaxBackward)
      .out()
      .scratch(contiguousCopies({"grad_output", "output"}))
      .onCuda(cuda::resultsFirst({"grad_output", "output"}));

  rules
      .add("aten._masked_softmax.default", "(Tensor self, Tensor mask, int? dim=None, int? mask_type=None) -> Tensor",
           maskedSoftmax)
      .onCuda(cuda::maskedSoftmaxMemory);
  rules
      .add("aten._masked_softmax_backward.default",
           "(Tensor grad_output, Tensor output, Tensor mask, int? dim=None) -> Tensor", maskedSoftmaxBackward)
      .onCuda(cuda::uncounted("its masked copies are not modelled"));
}

}  // namespace metatrace::aten
