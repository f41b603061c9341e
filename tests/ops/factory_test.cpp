#include "metatrace/ops/op_call.h"
#include "metatrace/tensor/contents.h"
#include "support/call_cases.h"

#include <doctest/doctest.h>

#include <ostream>

namespace metatrace::test {
namespace {

/// Calls a factory with the given leading arguments, and None for its options.
MetaTensor make(ShapeEnv& env, std::string_view name, std::vector<Arg> args) {
  const Rule& rule = *RuleTable::builtin().find(name);
  args.resize(rule.schema.parameters().size());
  std::vector<Result> results;
  applyRule(rule, env, args, results);
  return std::get<MetaTensor>(results[0]);
}

}  // namespace

TEST_CASE("factories take their options") {
  checkCalls({
      {"zeros.default([b, z])", "float32[b, z]"},
      {"ones.default([b], dtype=bool, device=cuda)", "bool[b]@cuda"},
      {"full.default([b], 3)", "int64[b]"},
      {"full.default([b], True)", "bool[b]"},
      {"full.default([4], 300, dtype=uint8)", "error: the value 300"},
      {"scalar_tensor.default(3)", "float32[]"},
      {"zeros.default([n - 2])", "float32[n - 2] if n >= 2"},
      {"zeros.default([-1])", "error: the result would have the negative size -1"},
      {"empty.memory_format([b, 3, 4, 5], memory_format=channels_last)", "float32[b, 3, 4, 5]:[60, 1, 15, 3]"},
      {"empty_permuted.default([b, 3, 4], [2, 0, 1])", "float32[b, 3, 4]:[3, 1, 3*b]"},
      {"empty_permuted.default([2, 3], [0, 0])", "error: [0, 0] is no order"},
      {"empty_strided.default([b, 3], [0, 2])", "float32[b, 3]:[0, 2]"},
      {"zeros.out([b, 2], out=int8[0])", "int8[b, 2] view"},
  });
}

TEST_CASE("factories follow a given tensor") {
  checkCalls({
      {"zeros_like.default(float16[4, 3]:[2, 8]+1@cuda)", "float16[4, 3]:[1, 4]@cuda"},
      {"ones_like.default(float16[4, 3]:[1, 4], memory_format=contiguous_format)", "float16[4, 3]"},
      {"full_like.default(int32[b], 0.5)", "int32[b]"},
      {"new_zeros.default(int8[2]@cuda, [b])", "int8[b]@cuda"},
      {"new_ones.default(int8[2]@cuda, [b], dtype=bool, device=cpu)", "bool[b]"},
      {"fill_.Scalar(float32[4, 3]:[0, 1], 1)", "float32[4, 3]:[0, 1] view"},
      {"fill.Tensor(float32[4], float32[1])", "error: the value must have no dimensions"},
  });
}

TEST_CASE("a range has an exact length") {
  checkCalls({
      {"arange.default(z)", "int64[z]"},
      {"arange.default(n, dtype=float16)", "float16[n]"},
      {"arange.start(z, z + n)", "int64[n]"},
      {"arange.start(3, n)", "int64[n - 3] if n >= 3"},
      {"arange.start_step(0, n, 2)", "int64[(n + 1) // 2]"},
      {"arange.start_step(n, 0, -1)", "int64[n]"},
      {"arange.start_step(0, n, 0.5)", "float32[2*n]"},
      {"arange.start(0.0, z)", "float32[z]"},
      {"arange.start_step(1, 1.3, 0.1)", "float32[4]"},
      {"arange.start_step(0, 5, 0)", "error: the step must not be 0"},
      {"arange.start_step(0, 5, -1)", "error: a step of -1 does not lead"},
      {"arange.out(6, out=float32[2, 3])", "float32[2, 3] view"},
      {"range.step(0, n, 1)", "float32[n + 1]"},
      {"linspace.default(0, 1, n)", "float32[n]"},
      {"eye.m(n, 3)", "float32[n, 3]"},
      {"hann_window.default(n)", "float32[n]"},
      {"tril_indices.default(4, 3, -1)", "int64[2, 6]"},
      {"triu_indices.default(4, 3, 1)", "int64[2, 3]"},
  });
}

TEST_CASE("random tensors") {
  checkCalls({
      {"randn.default([b, 4], dtype=bfloat16)", "bfloat16[b, 4]"},
      {"rand.default([b], dtype=int64)", "error: it is not defined for int64"},
      {"randint.low(2, 5, [b])", "int64[b]"},
      {"randint.low(5, 5, [b])", "error: there is no integer"},
      {"randperm.default(n)", "int64[n]"},
      {"normal.Tensor_Tensor(float16[b, 1], float32[n])", "float16[b, n]"},
      {"bernoulli.default(float32[4, 3]:[1, 4])", "float32[4, 3]"},
      {"multinomial.default(float32[b, n], 3, True)", "int64[b, 3]"},
      {"multinomial.default(float32[b, n], 3)", "int64[b, 3] if n >= 3"},
      {"uniform_.default(float32[b], 1.0, 0.0)", "error: the lower bound is above"},
  });
}

TEST_CASE("small factory results carry their elements") {
  ShapeEnv env;
  const SymInt n = env.newSymbol("n");
  CHECK(toString(elementsOf(make(env, "aten.arange.start", {Arg(n), Arg(n + 3)})).value().back()) == "n + 2");
  CHECK_FALSE(elementsOf(make(env, "aten.arange.default", {Arg(n)})));

  const Arg two[] = {Arg(SymInt(2))};
  CHECK(toString(elementsOf(make(env, "aten.full.default", {Arg::ofList(two), Arg(n)})).value().back()) == "n");
  CHECK_FALSE(elementsOf(make(env, "aten.empty.memory_format", {Arg::ofList(two)})));
}

TEST_CASE("a sparse factory is unsupported") {
  ShapeEnv env;
  CHECK_THROWS_AS(make(env, "aten.zeros.default", {Arg::ofList({}), Arg(), Arg(Layout::SparseCoo)}), Unsupported);
}

TEST_CASE("literals") {
  checkCalls({
      {"metatrace.literal.default([1, n], [2, 1], dtype=int32, device=cuda:0)", "int32[2, 1]@cuda:0"},
      {"metatrace.literal.default([], [900], dtype=float32)", "float32[900]"},
      {"metatrace.literal.default([1, 2], [3], dtype=float32)", "error: 2 values do not fill the sizes [3]"},
  });
}

}  // namespace metatrace::test
