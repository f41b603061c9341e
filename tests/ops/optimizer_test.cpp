#include "support/call_cases.h"

#include <doctest/doctest.h>

using metatrace::test::checkCalls;

TEST_CASE("a foreach operator applies its single rule at each position") {
  checkCalls({
      {"_foreach_sqrt.default([int64[n], float16[3, 2]:[1, 3]])", "float32[n], float16[3, 2]:[1, 3]"},
      {"_foreach_mul.ScalarList([int32[n], int32[2]], [2, 0.5])", "int32[n], float32[2]"},
      {"_foreach_add.List([float32[b, 1]], [float64[n]], alpha=2)", "float64[b, n]"},
      {"_foreach_pow.ScalarAndTensor(0.9, [float32[]])", "float32[]"},
      {"_foreach_norm.Scalar([float16[b, n]], 2, float32)", "float32[]"},
      {"_foreach_addcdiv_.Tensor([float32[n]], [float32[n]], [float32[n]], float32[1])", ""},
      {"_foreach_lerp_.Scalar([float32[n]@cuda], [float32[n]@cuda], 0.1)", ""},
      {"_foreach_neg.default([float32[n]@cuda, float32[n]])", "float32[n]@cuda, float32[n]"},

      {"_foreach_zero_.default([])", "error: the lists are empty"},
      {"_foreach_add.List([float32[2]], [float32[2], float32[2]])", "error: the lists differ in length"},
      {"_foreach_mul.Tensor([float32[2]], float32[1])", "error: 'other' must have no dimensions"},
      {"_foreach_addcmul.Tensor([float32[2]], [float32[2]], [float32[2]], float32[2])", "error: the numbers of"},
      {"_foreach_div_.Scalar([float32[2], int64[2]], 2)", "error: at position 1 of the lists: a result of float32"},
  });
}

TEST_CASE("fused optimizer steps") {
  checkCalls({
      {"_fused_sgd_.default([float32[n]], [float32[n]], [], weight_decay=0, momentum=0, lr=1, dampening=0, "
       "nesterov=False, maximize=False, is_first_step=True)",
       ""},
      {"_fused_sgd_.default([float32[n]], [float32[n]], [], weight_decay=0, momentum=0.9, lr=1, dampening=0, "
       "nesterov=False, maximize=False, is_first_step=True)",
       "error: 'momentum_buffer_list' must hold 1 tensors"},
      {"_fused_adagrad.tensor_lr([float32[n]], [float32[n]], [float32[n]], [float32[]], lr=float32[], lr_decay=0, "
       "weight_decay=0, eps=0, maximize=False)",
       "float32[n], float32[n], float32[n]"},
      {"_fused_adamw_.default([float32[n]], [float64[n]], [float32[n]], [float32[n]], [], [float32[]], lr=1, beta1=0, "
       "beta2=0, weight_decay=0, eps=0, amsgrad=False, maximize=False)",
       "error: 'grads' holds float64"},
  });
}

TEST_CASE("loss scaling") {
  checkCalls({
      {"_amp_foreach_non_finite_check_and_unscale_.default([float16[n]], float32[], float32[1])", ""},
      {"_amp_foreach_non_finite_check_and_unscale_.default([float16[n]], float32[2], float32[])", "error: 'found_inf'"},
      {"_amp_update_scale_.default(float32[], int32[], float32[], 2.0, 0.5, 100)", "float32[] view"},
      {"_amp_update_scale_.default(float32[], int64[], float32[], 2.0, 0.5, 100)", "error: 'growth_tracker'"},
  });
}
