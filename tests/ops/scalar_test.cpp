#include "support/call_cases.h"

#include <doctest/doctest.h>

using metatrace::test::checkCalls;

TEST_CASE("metadata as numbers") {
  checkCalls({
      {"sym_size.int(float32[b, 2*n], -1)", "2*n"},
      {"sym_size.int(float32[], 0)", "error"},
      {"sym_numel.default(float32[b, n, 3])", "3*b*n"},
      {"sym_stride.int(float32[b, n, 3], 0)", "3*n"},
      {"sym_storage_offset.default(float32[b]+n)", "n"},
      {"sym_is_contiguous.default(float32[b, 3]:[1, b])", "b == 1"},
  });
}

TEST_CASE("data as numbers") {
  checkCalls({
      {"item.default(int64[1, 1])", "u0"},
      {"item.default(bool[])", "u0 == 1"},
      {"item.default(float32[])", "u0"},
      {"item.default(int64[n])", "u0 if n == 1"},
      {"is_nonzero.default(float32[2])", "error"},
      {"equal.default(float32[2], float32[3])", "False"},
      {"is_pinned.default(float32[2]@cuda)", "False"},
      {"record_stream.default(float32[2], None)", "error"},
  });
}

TEST_CASE("Python arithmetic on sizes") {
  checkCalls({
      {"_operator.floordiv(4*n, 2)", "2*n"},
      {"_operator.floordiv(n, z)", "n // z if z != 0"},
      {"_operator.mod(n, 0)", "error: the divisor is zero"},
      {"_operator.truediv(n, 3)", "n / 3.0"},
      {"_operator.and_(n > 2, n < 9)", "n >= 3 and n <= 8"},
      {"torch.sym_min(n, n + 1)", "n"},
      {"torch.sym_ite(n > 2, n, 0)", "n if n >= 3 else 0"},
      {"math.trunc(n / 2)", "n // 2"},
  });
}

TEST_CASE("assertions become guards") {
  checkCalls({
      {"_assert_scalar.default(n <= 9, 'too long')", " if n <= 9"},
      {"_assert_scalar.default(n < 1, 'too long')", "error: too long"},
      {"sym_constrain_range.default(n, min=2, max=5)", " if n >= 2, n <= 5"},
      {"_assert_tensor_metadata.default(float32[n], [4])", " if n == 4"},
      {"_assert_tensor_metadata.default(float32[n], dtype=int64)", "error: the dtype is float32, not int64"},
  });
}
