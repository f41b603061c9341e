#include "metatrace/symbolic/evaluate.h"
#include "metatrace/symbolic/paths.h"
#include "support/seeds.h"
#include "test_env.h"

#include <doctest/doctest.h>

namespace metatrace::test {
namespace {

/// A binary search tree of conditions, laid out as a heap. Returns the leaf that `holds` leads to.
template <class Holds>
size_t leafOf(const std::vector<SymBool>& tree, const Holds& holds) {
  size_t at = 0;
  while (at < tree.size()) at = 2 * at + (holds(at) ? 1 : 2);
  return at;
}

TEST_CASE("each size lies on exactly one path, which is the one that a run at that size takes") {
  for (const uint64_t seed : seeds(200)) {
    INFO("METATRACE_SEED=", seed);
    Random random(seed);
    ShapeEnv env = testEnv();
    std::vector<SymBool> tree;
    std::vector<bool> isLayout;
    while (tree.size() < 15) {
      tree.push_back(env.parseCondition(
          random.pick({"s0 == 1", "h == 0", "s0 > h", "s0*h == 1", "s0 % 2 == 0", "h > 2 or s0 == 3", "s0 + h >= 4"})));
      isLayout.push_back(random.oneIn(2));
    }
    std::vector<std::pair<SymBool, size_t>> paths;
    size_t leaf = 0;
    auto decide = [&](size_t at) { return isLayout[at] ? env.decideLayout(tree[at]) : env.decide(tree[at]); };
    forEachPath(
        env, [&] { leaf = leafOf(tree, decide); },
        [&](SymBool condition, const std::optional<std::string>& failure) {
          REQUIRE(!failure);
          paths.emplace_back(condition, leaf);
        });
    REQUIRE((env.guards().empty() && env.layoutGuards().empty()));

    for (int64_t point = 0; point < 36; ++point) {
      const Bindings at{{"s0", 1 + point / 6}, {"h", point % 6}};
      std::vector<size_t> taken;
      for (const auto& [condition, end] : paths)
        if (evaluate(condition, at)) taken.push_back(end);
      REQUIRE(taken == std::vector{leafOf(tree, [&](size_t index) { return evaluate(tree[index], at); })});
    }
  }
}

TEST_CASE("a size that a path freezes leaves the other sizes unknown") {
  ShapeEnv env;
  const SymInt n = env.newSymbol("n", {.min = 0}, 5);
  std::string seen;
  forEachPath(
      env, [&] { env.specialize(n); },
      [&](SymBool condition, const std::optional<std::string>& failure) {
        seen += toString(condition) + ": " + failure.value_or("known") + "\n";
      });
  CHECK(seen == "n == 5: known\nn != 5: it needs the value of n\n");
}

}  // namespace
}  // namespace metatrace::test
