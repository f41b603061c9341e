// Formulas that a naive engine would blow up. Each test would not finish if work or text grew exponentially.

#include "metatrace/symbolic/evaluate.h"
#include "metatrace/symbolic/substitution.h"
#include "test_env.h"

#include <doctest/doctest.h>

namespace metatrace::test {
namespace {

/// Prints, proves, simplifies and copies the formula, and checks its value.
void checkStaysSmall(const ShapeEnv& env, SymInt value, size_t longestText, const Bindings& at, int64_t expected) {
  CHECK(toString(value).size() < longestText);
  CHECK(evaluate(value, at) == expected);
  CHECK(env.prove(value == expected) != Truth::False);
  CHECK(evaluate(env.simplify(value), at) == expected);
  ShapeEnv other;
  CHECK(evaluate(other.import(value), at) == expected);
}

std::vector<SymInt> declareMany(ShapeEnv& env, size_t count, Bindings& at, int64_t value) {
  std::vector<SymInt> symbols;
  for (size_t i = 0; i < count; ++i) {
    symbols.push_back(env.newSize(value));
    at[toString(symbols.back())] = value;
  }
  return symbols;
}

TEST_CASE("a formula that uses each step twice") {
  const ShapeEnv env = testEnv();
  SymInt value = env.parse("h");
  int64_t expected = 1000;
  for (int i = 0; i < 100; ++i) {
    value = floorDiv(value, env.parse("s0")) + mod(value, env.parse("s1"));
    expected = expected / 2 + expected % 7;
  }
  checkStaysSmall(env, value, 60'000, {{"h", 1000}, {"s0", 2}, {"s1", 7}}, expected);
}

TEST_CASE("alternating minima and maxima that share operands") {
  const ShapeEnv env = testEnv();
  SymInt a = env.parse("h");
  SymInt b = env.parse("w");
  int64_t x = 5;
  int64_t y = 90;
  for (int i = 0; i < 40; ++i) {
    std::tie(a, b) = std::pair(min(a + 3, b), max(a, b - 2));
    std::tie(x, y) = std::pair(std::min(x + 3, y), std::max(x, y - 2));
  }
  checkStaysSmall(env, a + b, 100'000, {{"h", 5}, {"w", 90}}, x + y);
}

TEST_CASE("repeated squaring") {
  const ShapeEnv env = testEnv();
  SymInt value = env.parse("x + y + z");
  for (int i = 0; i < 100; ++i) value *= value;
  checkStaysSmall(env, value, 10'000, {{"x", 2}, {"y", -4}, {"z", 1}}, 1);
}

TEST_CASE("a product of sums") {
  ShapeEnv env;
  Bindings at;
  SymInt value = 1;
  for (const SymInt symbol : declareMany(env, 60, at, 1)) value *= symbol + 1;
  checkStaysSmall(env, value, 100'000, at, int64_t{1} << 60);
}

TEST_CASE("nested choices") {
  const ShapeEnv env = testEnv();
  const SymInt w = env.parse("w");
  SymInt value = env.parse("h");
  int64_t expected = 3;
  for (int i = 0; i < 100; ++i) {
    value = select(value > w, value - w, value + 2);
    expected = expected > 9 ? expected - 9 : expected + 2;
  }
  checkStaysSmall(env, value, 100'000, {{"h", 3}, {"w", 9}}, expected);
}

TEST_CASE("nested conditions") {
  ShapeEnv env = testEnv();
  const SymInt h = env.parse("h");
  const SymInt w = env.parse("w");
  SymBool condition = h == w;
  bool expected = false;
  for (int i = 0; i < 100; ++i) {
    condition = (condition & (h != i)) | ((!condition) & (w == i));
    expected = (expected && i != 3) || (!expected && i == 50);
  }
  checkStaysSmall(env, select(condition, 1, 0), 100'000, {{"h", 3}, {"w", 50}}, expected ? 1 : 0);
  env.require(condition);
  CHECK(env.proves(condition));
}

TEST_CASE("a thousand symbols") {
  ShapeEnv env;
  Bindings at;
  const std::vector<SymInt> symbols = declareMany(env, 1000, at, 1);
  SymInt largest = 0;
  SymBool allSmall = true;
  for (const SymInt symbol : symbols) {
    largest = max(largest, symbol);
    allSmall &= symbol <= 9;
  }
  checkStaysSmall(env, sum(symbols), 10'000, at, 1000);
  checkStaysSmall(env, product(symbols), 10'000, at, 1);
  checkStaysSmall(env, largest, 10'000, at, 1);
  CHECK(freeSymbols(allSmall).size() == 1000);

  env.require(allSmall);
  CHECK(env.range(sum(symbols)).max == 9000);
  for (size_t i = symbols.size() - 1; i > 0; --i) env.require(symbols[i] == symbols[i - 1]);
  CHECK(toString(env.simplify(sum(symbols))) == "1000*s0");
}

TEST_CASE("nesting has a limit") {
  const ShapeEnv env = testEnv();
  auto nest = [&] {
    SymInt value = env.parse("h");
    for (int i = 0; i < 2000; ++i) value = floor(toFloat(value) * 1.1);
  };
  CHECK_THROWS_AS(nest(), Unsupported);
}

}  // namespace
}  // namespace metatrace::test
