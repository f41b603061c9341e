// The operators behind `torch.amp.GradScaler`.

#include "aten/optimizer/optimizer.h"
#include "metatrace/ops/op_call.h"

namespace metatrace::aten {
namespace {

void requireOneNumber(OpCall& op, size_t position, DType dtype) {
  const MetaTensor& tensor = op.tensor(position);
  const std::string_view name = op.rule().schema.parameters()[position].name;
  op.require(tensor.numel() == 1, "'{}' must have 1 element, not {}", name, tensor.numel());
  op.require(tensor.dtype() == dtype, "'{}' must be {}, not {}", name, dtype, tensor.dtype());
  op.require(tensor.device().type == op.device().type, "'{}' must be on {}, not on {}", name, op.device(),
             tensor.device());
}

void unscale(OpCall& op) {
  const TensorList gradients = op.tensors(0);
  if (gradients.empty()) return;
  requireOneNumber(op, 1, DType::Float32);
  requireOneNumber(op, 2, DType::Float32);
  for (const MetaTensor* gradient : gradients) {
    op.require(isFloating(gradient->dtype()), "the gradients must be floating, not {}", gradient->dtype());
    if (op.rule().writesData) op.writeInPlace(*gradient, *gradient);
  }
}

void unscaleClones(OpCall& op) {
  unscale(op);
  for (const MetaTensor* gradient : op.tensors(0)) op.returns(op.newLike(*gradient));
  op.returns(op.newLike(op.tensor(1)));
}

void updateScale(OpCall& op) {
  requireOneNumber(op, 0, DType::Float32);
  requireOneNumber(op, 1, DType::Int32);
  requireOneNumber(op, 2, DType::Float32);
  if (op.rule().writesData) return op.returns(op.tensor(0));
  op.returns(op.newLike(op.tensor(0)), op.newLike(op.tensor(1)));
}

}  // namespace

void registerLossScalingRules(RuleTable& rules) {
  rules.add("aten._amp_foreach_non_finite_check_and_unscale_.default",
            "(Tensor(a!)[] self, Tensor(b!) found_inf, Tensor inv_scale) -> ()", unscale);
  rules.add("aten._amp_foreach_non_finite_check_and_unscale.default",
            "(Tensor[] self, Tensor found_inf, Tensor inv_scale) -> (Tensor[], Tensor)", unscaleClones);
  constexpr std::string_view kRest =
      "Tensor found_inf, float scale_growth_factor, float scale_backoff_factor, int growth_interval";
  rules.add("aten._amp_update_scale_.default",
            fmt::format("(Tensor(a!) self, Tensor(b!) growth_tracker, {}) -> Tensor(a!)", kRest), updateScale);
  rules.add("aten._amp_update_scale.default",
            fmt::format("(Tensor self, Tensor growth_tracker, {}) -> (Tensor, Tensor)", kRest), updateScale);
}

}  // namespace metatrace::aten
