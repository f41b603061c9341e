// Softmax and its logarithm. Every result is contiguous.

#include "aten/reduction/reduction.h"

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
  op.returns(normalized(op, wasWidened ? DType::Float16 : dtype));
}

}  // namespace

void registerSoftmaxRules(RuleTable& rules) {
  constexpr std::string_view kSoftmax = "(Tensor self, int dim, ScalarType? dtype=None) -> Tensor";
  rules.add("aten.softmax.int", kSoftmax, softmax).out("int_out");
  rules.add("aten.log_softmax.int", kSoftmax, softmax).out("int_out");
  rules.add("aten._safe_softmax.default", kSoftmax, softmax);
  rules.add("aten.special_softmax.default", kSoftmax, softmax);
  rules.add("aten.special_log_softmax.default", "(Tensor self, int dim, *, ScalarType? dtype=None) -> Tensor", softmax);
  for (const char* name : {"aten._softmax.default", "aten._log_softmax.default"})
    rules.add(name, "(Tensor self, int dim, bool half_to_float) -> Tensor", softmaxKernel).out();

  constexpr std::string_view kBackward =
      "(Tensor grad_output, Tensor output, int dim, ScalarType input_dtype) -> Tensor";
  rules.add("aten._softmax_backward_data.default", kBackward, softmaxBackward).out("out", {}, {"grad_input"});
  rules.add("aten._log_softmax_backward_data.default", kBackward, softmaxBackward).out();
}

}  // namespace metatrace::aten
