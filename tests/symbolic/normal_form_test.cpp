#include "metatrace/symbolic/evaluate.h"
#include "test_env.h"

#include <doctest/doctest.h>

namespace metatrace::test {
namespace {

struct Case {
  std::string why, input, expected, given = {};
};

TEST_CASE("sizes reach their normal form") {
  const Case cases[] = {
      {"terms combine", "s0 + 2*s1 - s0 + s1 + 1", "3*s1 + 1"},
      {"products multiply out", "(s0 + 1)*(s0 - 1)", "s0**2 - 1"},
      {"factors are sorted", "s1*2*s0", "2*s0*s1"},
      {"positive terms go first", "-s0 + s1 - 3", "s1 - s0 - 3"},
      {"a positive constant may lead", "-s0 + 3", "3 - s0"},
      {"a negated quotient keeps its parentheses", "-(h // 2)", "-(h // 2)"},
      {"two stride-2 convolutions", "((s0 + 1) // 2 + 1) // 2", "(s0 + 3) // 4"},
      {"reshape with -1", "(12*s0*s1) // (4*s0)", "3*s1"},
      {"reshape with -1 by a sum", "(h*w + h + w + 1) // (w + 1)", "h + 1"},
      {"division rounds down", "(1 - 2*s0) // 2", "-s0"},
      {"a negative divisor", "h // -2", "-((h + 1) // 2)"},
      {"multiples leave a quotient", "(4*h + w + 9) // 4", "h + (w + 1) // 4 + 2"},
      {"a common factor cancels", "(2*h + 1) // 4", "h // 2"},
      {"a range settles a quotient", "(k + 8*h) // 8", "h"},
      {"a range settles a remainder", "(k + 8*h) % 8", "k"},
      {"multiples leave a remainder", "(6*h + w + 7) % 3", "(w + 1) % 3"},
      {"nested remainders", "h % 8 % 4", "h % 4"},
      {"a remainder of a multiple", "(h*s0) % s0", "0"},
      {"quotient and remainder rejoin", "4*(h // 4) + h % 4", "h"},
      {"padding to a multiple", "h + (4 - h % 4) % 4", "4*((h + 3) // 4)"},
      {"windows of a padded size", "(h + (7 - h % 7) % 7) // 7", "(h + 6) // 7"},
      {"a known multiple", "(h + 3) // 4", "h // 4", "h % 4 == 0"},
      {"a known multiple, halved", "h % 2", "0", "h % 4 == 0"},
      {"a slice past the end", "min(s0, s0 + s1)", "s0"},
      {"an open slice", "min(h, 9223372036854775807)", "h"},
      {"an open slice of a shorter size", "min(h - 5, 9223372036854775807)", "h - 5"},
      {"an open slice of a longer size", "min(2*h + 5, 9223372036854775807)", "2*h + 5"},
      {"an open start", "max(x + 1, -9223372036854775808)", "x + 1"},
      {"nested maxima flatten", "max(max(h, 3), max(w, 5))", "max(h, w, 5)"},
      {"a guard settles a minimum", "min(h, w)", "h", "h <= w"},
      {"a size is its own magnitude", "abs(h)", "h"},
      {"a proved choice", "h if s0 > 0 else w", "h"},
      {"an open choice", "1 + (h if n == 1 else w)", "(h if n == 1 else w) + 1"},
      {"an exact scale", "floor(h*0.5)", "h // 2"},
      {"an exact scale, rounded up", "ceil(h*1.5)", "(3*h + 1) // 2"},
      {"a last division", "ceil(h / 3)", "(h + 2) // 3"},
      {"an inexact scale stays", "floor(h*1.3)", "floor(h*1.3)"},
      {"float32 may round an unbounded size", "floor(f32(h)*2.0)", "floor(f32(h)*2.0)"},
      {"float32 holds a small size", "floor(f32(k)*2.0)", "2*k"},
  };
  for (const Case& c : cases) {
    CAPTURE(c.why);
    const ShapeEnv env = testEnv(c.given);
    CHECK(toString(env.parse(c.input)) == c.expected);
    CHECK(env.parse(c.expected).isSameAs(env.parse(c.input)));
  }
}

TEST_CASE("conditions reach their normal form") {
  const Case cases[] = {
      {"a slice of a table broadcasts with the input", "h == min(h, 512) or min(h, 512) == 1", "h <= 512"},
      {"a range settles it", "s0*s1 > 0", "True"},
      {"parity settles it", "2*h == 2*w + 1", "False"},
      {"bounds are inclusive", "h > 3", "h >= 4"},
      {"coefficients are coprime", "3*h <= 10", "h <= 3"},
      {"the first coefficient is positive", "5 - h >= 0", "h <= 5"},
      {"negative terms move right", "h - w >= 0", "h >= w"},
      {"a strict relation", "w > h", "h < w"},
      {"a positive factor drops", "s0*h == s0*w", "h == w"},
      {"a factor that may be 0 stays", "n*h == n*w", "h*n == w*n"},
      {"a quotient is undone", "h // 4 >= 2", "h >= 8"},
      {"a quotient is undone from above", "h // 4 <= 2", "h <= 11"},
      {"De Morgan", "not (h == 1 and w < 3)", "h != 1 or w >= 3"},
      {"a repeated part", "h == 1 or w == 1 or h == 1", "h == 1 or w == 1"},
      {"opposite parts", "h > 1 and w > 1 and h <= 1", "False"},
      {"or inside and", "(h == 1 or w == 1) and n == 2", "(h == 1 or w == 1) and n == 2"},
      {"exact floats compare as integers", "h*0.5 < 3.0", "h <= 5"},
      {"a bound that overflows when moved", "x - 5 >= 9223372036854775806", "(x - 5) >= 9223372036854775806"},
  };
  for (const Case& c : cases) {
    CAPTURE(c.why);
    const ShapeEnv env = testEnv(c.given);
    CHECK(toString(env.parseCondition(c.input)) == c.expected);
    CHECK(env.parseCondition(c.expected).isSameAs(env.parseCondition(c.input)));
  }
}

SymInt afterStrideTwoConvolutions(SymInt size, int count) {
  for (int i = 0; i < count; ++i) size = floorDiv(size + 2 - 3, 2) + 1;
  return size;
}

TEST_CASE("a stack of convolutions stays one division deep") {
  const ShapeEnv env = testEnv();
  CHECK(toString(afterStrideTwoConvolutions(env.parse("h"), 5)) == "(h + 31) // 32");
}

TEST_CASE("200 convolutions do not overflow") {
  const ShapeEnv env = testEnv();
  const SymInt size = afterStrideTwoConvolutions(env.parse("h"), 200);
  CHECK(toString(size).size() < 400);
  CHECK(evaluate(size, {{"h", 0}}) == 0);
  CHECK(evaluate(size, {{"h", 224}}) == 1);
  CHECK(evaluate(size, {{"h", int64_t{1} << 61}}) == 1);
}

TEST_CASE("a chain of slices stays one maximum deep") {
  const ShapeEnv env = testEnv();
  SymInt length = env.parse("h");
  for (int i = 0; i < 200; ++i) length = max(min(length - 1, length) - 1, 0);  // x[1:-1]
  CHECK(toString(length) == "max(h - 400, 0)");
}

TEST_CASE("every float step keeps its rounding") {
  const ShapeEnv env = testEnv();
  const SymFloat h = toFloat(env.parse("h"));
  CHECK(evaluate(floor(f32(f32(h) * f32(1.3))), {{"h", 90}}) == 116);
  CHECK(evaluate(floor(h * 1.3), {{"h", 90}}) == 117);
  CHECK(floor(f32(f32(90.0) * f32(1.3))).isSameAs(116));
  CHECK(evaluate(floor(h / 49.0 * 49.0), {{"h", 1}}) == 0);
  CHECK(evaluate(round(h * 0.5), {{"h", 5}}) == 2);
  CHECK(evaluate(round(h * 0.5), {{"h", 7}}) == 4);
  CHECK(evaluate(trunc(h * -0.5), {{"h", 5}}) == -2);
  CHECK_THROWS_AS(h / 0.0, ShapeError);
  CHECK_THROWS_AS(floor(SymFloat(1e300)), ShapeError);
}

TEST_CASE("constants beyond 63 bits are boxed, and beyond 64 refused") {
  const SymInt largest = INT64_MAX;
  CHECK(!largest.isInline());
  CHECK(largest.constant() == INT64_MAX);
  CHECK(largest.isSameAs(SymInt(INT64_MAX - 1) + 1));
  CHECK((largest - (INT64_MAX - 3)).isSameAs(3));
  CHECK((SymInt(int64_t{1} << 61) * 2).constant() == int64_t{1} << 62);
  CHECK((largest > 0).isTrue());
  CHECK(min(largest, 5).isSameAs(5));
  CHECK(mod(INT64_MIN, -1).isSameAs(0));
  CHECK(toString(SymInt(INT64_MIN)) == "-9223372036854775808");
  CHECK_THROWS_AS(largest + 1, ShapeError);
  CHECK_THROWS_AS(largest * 2, ShapeError);
  CHECK_THROWS_AS(-SymInt(INT64_MIN), ShapeError);
  CHECK_THROWS_AS(floorDiv(INT64_MIN, -1), ShapeError);

  const ShapeEnv env = testEnv();
  const SymInt h = env.parse("h");
  CHECK_THROWS_AS(h * largest * 2, ShapeError);
  CHECK_THROWS_AS(floorDiv(h, 0), ShapeError);
  CHECK_THROWS_AS(pow(h, -1), InputError);
  CHECK(env.parse(toString(h + INT64_MIN)).isSameAs(h + INT64_MIN));
  CHECK(env.parse(toString(h * INT64_MIN)).isSameAs(h * INT64_MIN));
}

TEST_CASE("evaluation is Python's") {
  const ShapeEnv env = testEnv();
  CHECK(evaluate(env.parse("x // y"), {{"x", -7}, {"y", 2}}) == -4);
  CHECK(evaluate(env.parse("x % y"), {{"x", 7}, {"y", -2}}) == -1);
  CHECK(evaluate(env.parse("x // y if y != 0 else 9"), {{"x", 1}, {"y", 0}}) == 9);
  CHECK(evaluate(env.parseCondition("y == 0 or x % y == 0"), {{"x", 1}, {"y", 0}}));
  CHECK_THROWS_AS(evaluate(env.parse("x // y"), {{"x", 1}, {"y", 0}}), ShapeError);
  CHECK_THROWS_AS(evaluate(env.parse("x*y"), {{"x", INT64_MAX}, {"y", 2}}), ShapeError);
  CHECK_THROWS_AS(evaluate(env.parse("x + y"), {{"x", 1}}), InputError);
}

}  // namespace
}  // namespace metatrace::test
