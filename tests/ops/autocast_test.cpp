#include "metatrace/ops/op_call.h"
#include "metatrace/tensor/modes.h"
#include "support/call_cases.h"

#include <doctest/doctest.h>

namespace metatrace::test {

TEST_CASE("CPU autocast casts the listed operators") {
  const ModeScope scope({.cpuAutocast = DType::BFloat16});
  checkCalls({
      {"linear.default(float32[b, s, 4], float32[8, 4], float32[8])", "bfloat16[b, s, 8]"},
      {"mm.default(float16[b, 4], float32[4, 3])", "bfloat16[b, 3]"},
      {"prod.default(bfloat16[b])", "float32[]"},
      {"mse_loss.default(bfloat16[b, 4]:[1, b], bfloat16[b, 4])", "float32[]"},
      {"softmax.int(bfloat16[b, 4], 1)", "bfloat16[b, 4]"},
  });
}

TEST_CASE("autocast leaves float64, integers, other devices and in-place and out= forms alone") {
  const ModeScope scope({.cpuAutocast = DType::BFloat16});
  checkCalls({
      {"mm.default(float64[b, 4], float64[4, 3])", "float64[b, 3]"},
      {"mm.default(float64[b, 4], float32[4, 3])", "error: dtypes differ: float64 and bfloat16"},
      {"mm.default(int64[b, 4], int64[4, 3])", "int64[b, 3]"},
      {"mm.default(float32[b, 4]@cuda, float32[4, 3]@cuda)", "float32[b, 3]@cuda"},
      {"addmm_.default(float32[b, 3], float32[b, 4], float32[4, 3])", "float32[b, 3] view"},
      {"mm.out(float32[b, 4], float32[4, 3], out=float32[b, 3])", "float32[b, 3] view"},
  });
}

TEST_CASE("composite operators follow the steps that CPU autocast meets") {
  const ModeScope scope({.cpuAutocast = DType::BFloat16});
  checkCalls({
      {"tensordot.default(float32[b, 4], float32[4, 3], [1], [0])", "bfloat16[b, 3]"},
      {"inner.default(float32[4], float32[4])", "float32[]"},
      {"inner.default(float32[b, 4], float32[4])", "bfloat16[b] if b != 1"},
      {"outer.default(float32[b], float32[4])", "float32[b, 4]"},
      {"nll_loss_nd.default(bfloat16[b, 4], int64[b])", "float32[]"},
      {"einsum.default('ij,jk,kl', [float32[b, 2], float32[2, 3], float32[3, 5]])", "bfloat16[b, 5]"},
      {"einsum.default('ij,jk,ik->ik', [float32[4, 2], float32[2, 3], float32[4, 3]])", "float32[4, 3]"},
      {"linalg_multi_dot.default([float32[b, 2], float32[2, 3], float32[3, n]])", "bfloat16[b, n]"},
      {"linalg_matrix_power.default(float32[n, n], 3)", "bfloat16[n, n]"},
      {"linalg_matrix_power.default(float32[n, n], 1)", "float32[n, n]"},
      {"rnn_tanh_cell.default(float32[b, 2], float32[b, 8], float32[8, 2], float32[8, 8])", "bfloat16[b, 8]"},
      {"pad.default(bfloat16[b, 4, 8], [1, 1], 'reflect')", "float32[b, 4, 10]"},
  });
}

TEST_CASE("CUDA autocast has lists of its own") {
  const ModeScope scope({.cudaAutocast = DType::Float16});
  checkCalls({
      {"matmul.default(float32[b, s, 4]@cuda, float32[4, 3]@cuda)", "float16[b, s, 3]@cuda"},
      {"softmax.int(float16[b, 4]@cuda, 1)", "float32[b, 4]@cuda"},
      {"softmax.int(float16[b, 4]@cuda, 1, float16)", "float16[b, 4]@cuda"},
      {"sum.default(int32[b]@cuda)", "int64[]@cuda"},
      {"mean.default(float16[b]@cuda)", "float16[]@cuda"},
      {"cross_entropy_loss.default(float16[b, 4]@cuda, int64[b]@cuda)", "float32[]@cuda"},
      {"dot.default(float16[b]@cuda, float32[b]@cuda)", "float32[]@cuda"},
      {"dot.default(float16[b]@cuda, float16[b]@cuda)", "float16[]@cuda"},
      {"dot.default(bfloat16[b]@cuda, bfloat16[b]@cuda)", "error: autocast to float16 cannot promote bfloat16"},
      {"binary_cross_entropy.default(float32[b]@cuda, float32[b]@cuda)", "error: it is unsafe to autocast"},
      {"binary_cross_entropy.default(float64[b]@cuda, float64[b]@cuda)", "error: it is unsafe to autocast"},
      {"sum_to_size.default(float16[2, 4]@cuda, [4])", "unsupported"},
      {"sum_to_size.default(float32[2, 4]@cuda, [4])", "float32[4]@cuda"},
  });
}

TEST_CASE("a rule that replaces a built-in one keeps its policy and its cost") {
  RuleTable rules = RuleTable::withBuiltins();
  rules.remove("aten.mm.default");
  rules.add("aten.mm.default", "(Tensor self, Tensor mat2) -> Tensor",
            [](OpCall& op) { op.returns(op.newLike(op.tensor(0))); });
  const Rule& rule = *rules.find("aten.mm.default");
  ShapeEnv env;
  const MetaTensor x =
      MetaTensor::strided(env, {.dtype = DType::Float32, .sizes = {3, 3}, .strides = {3, 1}}, Device());
  const std::array args{Arg(&x), Arg(&x)};
  std::vector<Result> results;
  const ModeScope scope({.cpuAutocast = DType::BFloat16});
  applyRule(rule, env, args, results);
  OpCall op(rule, env, args, results);
  CHECK((op.result().dtype() == DType::BFloat16));
  CHECK(rule.flops(op).isSameAs(2 * 3 * 3 * 3));
}

}  // namespace metatrace::test
