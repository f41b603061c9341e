#include "metatrace/symbolic/evaluate.h"
#include "metatrace/symbolic/extremes.h"
#include "random_tree.h"
#include "test_env.h"

#include <doctest/doctest.h>

namespace metatrace::test {
namespace {

Symbols declare(ShapeEnv& env) {
  return {env.newSymbol("a", {.min = 1}), env.newSymbol("b", {.min = 0}), env.newSymbol("c", {-9, 9}),
          env.newUnbacked({0, 12}, "", "u")};
}

Point pointIn(Random& random) {
  return {random.between(1, 9), random.between(0, 9), random.between(-9, 9), random.between(0, 12)};
}

Bindings cornerBindings(const Point& point) {
  Bindings bindings;
  for (size_t i = 0; i < kSymbolCount; ++i) bindings[kSymbolNames[i]] = point[i];
  return bindings;
}

/// Empty if it divides by a literal zero.
std::optional<SymScalar> tryBuild(const Tree& tree, const Symbols& symbols) {
  try {
    return build(tree, symbols);
  } catch (const ShapeError&) {
    return std::nullopt;
  }
}

TEST_CASE("a range within a box holds every value there, and at a point is that value") {
  for (const uint64_t seed : seeds(1500)) {
    Random random(seed);
    ShapeEnv env;
    const Symbols symbols = declare(env);
    TreeMaker maker(random, false);
    const Tree tree = random.oneIn(3) ? maker.condition(3) : maker.integer(4);
    INFO("METATRACE_SEED=", seed, ": ", textOf(tree));
    const Point point = pointIn(random);
    const std::optional<SymScalar> formula = tryBuild(tree, symbols);
    if (!formula || !isDefinedThroughout(tree, point)) continue;
    const auto expected = static_cast<int64_t>(valueAt(tree, point)->integer);
    Box narrow, wide;
    for (size_t i = 0; i < kSymbolCount; ++i) {
      narrow[kSymbolNames[i]] = {point[i], point[i]};
      wide[kSymbolNames[i]] = {std::min(point[i], pointIn(random)[i]), std::max(point[i], pointIn(random)[i])};
    }
    const Range around = rangeWithin(asInt(*formula), wide);
    REQUIRE((around.min.value_or(expected) <= expected && expected <= around.max.value_or(expected)));
    const Range at = rangeWithin(asInt(*formula), narrow);
    REQUIRE((at.min == expected && at.max == expected));
  }
}

TEST_CASE("a bound over data is never below the value") {
  int found = 0;
  for (const uint64_t seed : seeds(1500)) {
    Random random(seed);
    ShapeEnv env;
    const Symbols symbols = declare(env);
    env.assume(symbols[3] <= symbols[0] + symbols[1]);
    const Tree tree = TreeMaker(random, false).integer(3);
    INFO("METATRACE_SEED=", seed, ": ", textOf(tree));
    const std::optional<SymScalar> formula = tryBuild(tree, symbols);
    const std::optional<SymInt> bound = formula ? boundOverData(env, asInt(*formula)) : std::nullopt;
    Point point = pointIn(random);
    point[3] = std::min(point[3], point[0] + point[1]);
    if (!bound || !isDefinedThroughout(tree, point)) continue;
    found += env.dependsOnData(asInt(*formula)) ? 1 : 0;
    REQUIRE(!env.dependsOnData(*bound));
    REQUIRE(evaluate(*bound, cornerBindings(point)) >= static_cast<int64_t>(valueAt(tree, point)->integer));
  }
  CHECK(found > 0);
}

TEST_CASE("bounds follow facts from one symbol to the next") {
  ShapeEnv env = testEnv();
  const SymInt kept = env.newUnbacked();
  const SymInt distinct = env.newUnbacked();
  env.assume(kept <= env.parse("s0*s1"));
  env.assume(2 * distinct <= kept);
  CHECK(toString(boundOverData(env, 8 * kept + 3).value()) == "8*s0*s1 + 3");
  CHECK(toString(boundOverData(env, distinct).value()) == "(s0*s1) // 2");
  CHECK(toString(boundOverData(env, env.parse("s2") - kept).value()) == "s2");
  CHECK(!boundOverData(env, env.newUnbacked()));
}

TEST_CASE("a maximum is the largest of its values") {
  for (const uint64_t seed : seeds(200)) {
    INFO("METATRACE_SEED=", seed);
    Random random(seed);
    ShapeEnv env;
    const auto [a, b, c, u] = declare(env);
    const SymInt terms[] = {1, a, b, c, a * b, a * a, floorDiv(a + 1, 2), c * u};
    std::vector<SymInt> values(random.pick({1, 3, 20, 120}));
    for (SymInt& value : values)
      for (const SymInt term : terms) value += random.oneIn(2) ? term * random.between(-2, 9) : 0;
    const SymInt largest = maximum(values);
    for (int trial = 0; trial < 20; ++trial) {
      const Bindings at = cornerBindings(pointIn(random));
      int64_t expected = INT64_MIN;
      for (const SymInt value : values) expected = std::max(expected, evaluate(value, at));
      REQUIRE(evaluate(largest, at) == expected);
    }
  }
}

TEST_CASE("of a thousand layers, only the first and the last can hold the peak") {
  ShapeEnv env = testEnv();
  std::vector<SymInt> totals;
  for (int done = 0; done <= 1000; ++done) totals.push_back(7 + (1000 - done) * env.parse("4*s0*s1") + done * 96);
  CHECK(maximum(totals).isSameAs(7 + max(env.parse("4000*s0*s1"), 96000)));
}

}  // namespace
}  // namespace metatrace::test
