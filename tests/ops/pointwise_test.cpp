#include "support/call_cases.h"

#include <doctest/doctest.h>

namespace metatrace::test {

TEST_CASE("pointwise operators broadcast symbolic sizes") {
  checkCalls({
      {"add.Tensor(float32[b, 1, 8], float32[n, 1])", "float32[b, n, 8]"},
      {"mul.Tensor(float32[z, 4], float32[4])", "float32[z, 4]"},
      {"mul.Tensor(float32[z], float32[4])", "float32[4] if z == 4 or z == 1"},
      {"add.Tensor(float32[3], float32[4])", "error: sizes 3 and 4 do not broadcast"},
      {"where.self(bool[b, 1], float16[n], float32[])", "float16[b, n]"},
      {"addcmul.default(float32[n], float32[b, 1], float32[])", "float32[b, n]"},
      {"masked_fill.Scalar(float32[b, n]:[1, b], bool[n], 0)", "float32[b, n]"},
  });
}

TEST_CASE("pointwise operators promote dtypes") {
  checkCalls({
      {"add.Tensor(int32[n], 2)", "int32[n]"},
      {"add.Tensor(int32[n], 0.5)", "float32[n]"},
      {"add.Tensor(float16[n], float64[])", "float16[n]"},
      {"mul.Tensor(float16[n], bfloat16[n])", "float32[n]"},
      {"div.Tensor(int64[n], int64[n])", "float32[n]"},
      {"div.Tensor_mode(int64[n], 2, rounding_mode='floor')", "int64[n]"},
      {"sqrt.default(bool[n])", "float32[n]"},
      {"abs.default(complex128[n])", "float64[n]"},
      {"lt.Scalar(float32[n], 0)", "bool[n]"},
      {"__and__.Tensor(bool[n], int8[n])", "int8[n]"},
      {"pow.Tensor_Scalar(int64[n], 0.5)", "float32[n]"},
      {"float_power.Tensor_Scalar(float16[n], 2)", "float64[n]"},
      {"clamp.default(int64[n], 0.5)", "float32[n]"},
      {"where.Scalar(bool[n], 1, 0)", "int64[n]"},
      {"ldexp.Tensor(float16[n], int32[n])", "float16[n]"},
      {"frexp.Tensor(float64[n])", "float64[n], int32[n]"},
      {"polar.default(float64[n], float64[n])", "complex128[n]"},
  });
}

TEST_CASE("pointwise results follow their operands' strides") {
  checkCalls({
      {"relu.default(float32[4, 3]:[1, 4])", "float32[4, 3]:[1, 4]"},
      {"exp.default(float32[4, 3]:[2, 16]+5)", "float32[4, 3]:[1, 4]"},
      {"add.Tensor(float32[4, 3]:[1, 4], float32[4, 3])", "float32[4, 3]:[1, 4]"},
      {"rsub.Tensor(float32[4, 3]:[1, 4], float32[4, 3])", "float32[4, 3]"},
      {"add.Tensor(float32[4, 3]:[0, 1], float32[4, 3]:[1, 4])", "float32[4, 3]:[1, 4]"},
      {"add.Tensor(int64[4, 3]:[0, 1], float32[4, 3]:[1, 4])", "float32[4, 3]"},
      {"add.Tensor(int64[4, 3]:[0, 1]@cuda, float32[4, 3]:[1, 4]@cuda)", "float32[4, 3]:[1, 4]@cuda"},
      {"pow.Scalar(2, float32[4, 3]:[1, 4])", "float32[4, 3]"},
      {"log_sigmoid_forward.default(float32[4, 3]:[1, 4])", "float32[4, 3], float32[4, 3]"},
  });
}

TEST_CASE("pointwise operators write in place and to out=") {
  checkCalls({
      {"add_.Tensor(float16[b, n]:[1, b], float32[n])", "float16[b, n]:[1, b] view"},
      {"add_.Tensor(int64[n], float32[n])", "error: a result of float32 cannot be stored"},
      {"add_.Tensor(float32[3], float32[2, 3])", "error: a result of sizes"},
      {"relu_.default(float32[4, 3]:[0, 1])", "error: the tensor written to is expanded"},
      {"sin.out(float32[4, 3]:[1, 4], out=float64[0])", "float64[4, 3]:[1, 4] view"},
      {"sin.out(float32[4, 3], out=float32[5]:[0])", "error: the tensor written to is expanded"},
      {"neg.out(float32[n], out=float64[n])", "error: a result of float32 cannot be stored"},
      {"eq_.Scalar(float32[n], 1)", "float32[n] view"},
  });
}

TEST_CASE("pointwise operators refuse what eager refuses") {
  checkCalls({
      {"sub.Tensor(bool[n], int64[n])", "error: booleans cannot be subtracted"},
      {"add.Tensor(int64[n], int64[n], alpha=0.5)", "error: a float alpha"},
      {"bitwise_and.Tensor(float32[n], int64[n])", "error: it is not defined for float32"},
      {"pow.Tensor_Scalar(int64[n], -1)", "error: integers cannot be raised"},
      {"div.Tensor_mode(float32[n], 2, rounding_mode='up')", "error: the rounding mode"},
      {"clamp.default(float32[n])", "error: at least one of min and max"},
      {"where.self(int64[n], float32[n], float32[n])", "error: the condition must be boolean"},
      {"masked_fill.Scalar(float16[n], bool[n], -1e9)", "error: the value"},
      {"gelu.default(float32[n], approximate='erf')", "error: approximate must be"},
      {"add.Tensor(float32[n]@cuda, float32[n])", "error: the operands are on both cuda and cpu"},
      {"add.Tensor(float32[], float32[n]@cuda)", "float32[n]@cuda"},
  });
}

TEST_CASE("activations with sizes of their own") {
  checkCalls({
      {"glu.default(float32[b, 2*n])", "float32[b, n]"},
      {"glu.default(float32[b, n])", "float32[b, n // 2] if n % 2 == 0"},
      {"glu_backward.default(float32[b, n], float32[b, 2*n], 1)", "float32[b, 2*n]"},
      {"prelu.default(float32[b, 3, n], float32[3])", "float32[b, 3, n]"},
      {"prelu.default(float32[b, 3, n], float32[2])", "error: there are 2 weights for 3 channels"},
  });
}

TEST_CASE("a dropout that drops nothing returns its input") {
  checkCalls({
      {"dropout.default(float32[z, 4], 0.5, False)", "float32[z, 4] view"},
      {"dropout.default(float32[z, 4], 0.0, True)", "float32[z, 4] view"},
      {"dropout.default(float32[b, 4], 0.5, True)", "float32[b, 4]"},
      {"dropout.default(float32[b, 4], 1.5, False)", "error: the probability"},
      {"feature_dropout.default(float32[b], 0.5, True)", "error: the input must have at least 2 dimensions"},
      {"native_dropout.default(float32[b, 4], 0.5, True)", "float32[b, 4], bool[b, 4]"},
  });
}

}  // namespace metatrace::test
