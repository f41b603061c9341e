#include "metatrace/symbolic/evaluate.h"
#include "metatrace/symbolic/substitution.h"
#include "test_env.h"

#include <doctest/doctest.h>

namespace metatrace::test {
namespace {

using enum Truth;

TEST_CASE("proofs hold for every size that ranges and guards allow") {
  const struct {
    std::string given, claim;
    Truth expected;
  } cases[] = {
      {"", "h >= 1", Unknown},
      {"", "s0 != 1", Unknown},
      {"", "s0*s1 >= s0", True},
      {"", "h*w >= h", Unknown},
      {"", "h*s0 < h", False},
      {"", "x*x >= 0", True},
      {"", "h // 2 <= h", True},
      {"", "x // 2 <= x", Unknown},
      {"", "h // s0 <= h", True},
      {"", "s0*(h // s0) <= h", True},
      {"", "4*((h + 3) // 4) >= h", True},
      {"", "4*((h + 3) // 4) > h", Unknown},
      {"", "h % s0 < s0", True},
      {"", "h % s0 <= h", True},
      {"", "min(h, w) <= max(h, n)", True},
      {"", "min(h, w) == h", Unknown},
      {"", "(h if n == 1 else h + w) >= h", True},
      {"h >= 3 and w >= 3", "(h - 2)*(w - 2) >= 1", True},
      {"h != 0", "h >= 1", True},
      {"h*w != 0", "w >= 1", True},
      {"h == w", "h*n == w*n", True},
      {"h == 2*w", "h % 2 == 1", False},
      {"h <= w and w <= n", "h <= n", True},
      {"h <= w", "h*n <= w*n", True},
      {"h <= w", "h*x <= w*x", Unknown},
      {"h % 8 == 0", "h % 4 == 0", True},
      {"h % 4 == 0", "h % 8 == 0", Unknown},
      {"h % 4 == 0", "4*(h // 4) == h", True},
      {"h % s0 == 0", "s0*(h // s0) == h", True},
      {"h % 4 == 0 and h != 0", "h >= 4", True},
      {"max(h, w) <= 5", "h <= 5", True},
      {"min(h, w) <= 5", "h <= 5", Unknown},
      {"h == 1 or w == 1", "h == 1", Unknown},
  };
  for (const auto& c : cases) {
    INFO(c.claim, " given ", c.given);
    const ShapeEnv env = testEnv(c.given);
    const size_t guards = env.recordedGuards().size();
    CHECK(env.prove(env.parseCondition(c.claim)) == c.expected);
    CHECK(env.recordedGuards().size() == guards);
  }
}

TEST_CASE("require records what is open, with its origin") {
  ShapeEnv env = testEnv();
  CHECK(env.setCurrentNode(7) == Origin::kNoNode);
  env.require(env.parseCondition("s0*s1 >= s0"));
  env.require(env.parseCondition("h >= 3 and w == h"), "the kernel fits");
  env.require(env.parseCondition("w >= 2"));
  CHECK(textOf(env.recordedGuards()) == "h >= 3; h == w");
  CHECK(env.recordedGuards()[0].origin.node == 7);
  CHECK(env.recordedGuards()[0].origin.reason == "the kernel fits");
  CHECK(toString(env.simplify(env.parse("h + w"))) == "2*h");
  CHECK(env.range(env.parse("2*w + k")).min == 6);

  CHECK_THROWS_AS(env.require(env.parseCondition("n == 5 and h > w")), ShapeError);
  CHECK(!env.tryRequire(env.parseCondition("w == 0")));
  CHECK(env.recordedGuards().size() == 2);
}

TEST_CASE("guards are recorded in their plainest form") {
  const struct {
    std::string required, expected;
  } cases[] = {
      {"min(h, w) > 4", "h >= 5; w >= 5"},
      {"(s0 + 1) // 2 != 1 and (s0 + 3) // 4 != 1", "s0 >= 5"},
      {"(4 - h % 4) % 4 <= 0", "h % 4 == 0"},
      {"h >= 1 and w % h == 0 and h >= 3", "h >= 3; w % h == 0"},
      {"(48*s0) / 48 != 0", ""},
  };
  for (const auto& c : cases) {
    CAPTURE(c.required);
    ShapeEnv env = testEnv();
    env.require(env.parseCondition(c.required));
    CHECK(textOf(env.guards()) == c.expected);
  }
}

TEST_CASE("a tighter bound takes an earlier one's place among the guards") {
  ShapeEnv env = testEnv();
  env.require(env.parseCondition("h >= 3"));
  const Guard* first = env.guards().data();
  CHECK(env.guards().data() == first);
  {
    const FactScope scope(env, true);
    env.require(env.parseCondition("h >= 7"));
    CHECK(textOf(env.guards()) == "h >= 7");
    CHECK(textOf(env.recordedGuards()) == "h >= 3; h >= 7");
  }
  CHECK(textOf(env.guards()) == "h >= 3");
}

TEST_CASE("nothing is known about a float that depends on data") {
  ShapeEnv env;
  const SymFloat value = env.newUnbackedFloat();
  CHECK(toString(trunc(value * 2.0)) == "trunc(u0*2.0)");
  CHECK(env.prove(value == toFloat(floor(value))) == Unknown);
  CHECK(env.dependsOnData(floor(value)));
  CHECK(env.parse("floor(u0)").isSameAs(floor(value)));
  ShapeEnv other;
  CHECK(toString(floor(other.import(value))) == "floor(u0)");
}

TEST_CASE("simplify applies a guard to an earlier formula") {
  ShapeEnv env = testEnv();
  const SymInt half = env.parse("(h + 1) // 2");
  CHECK(env.proves(half <= env.parse("h")));
  env.require(env.parseCondition("h % 2 == 0"));
  CHECK(toString(env.simplify(half)) == "h // 2");
}

TEST_CASE("decide follows the example, or else the general case") {
  ShapeEnv env = testEnv();
  const SymInt batch = env.newSymbol("batch", {.min = 0}, 1);
  CHECK(env.likely(batch == 1));
  CHECK(env.example(3 * batch) == 3);
  CHECK(env.recordedGuards().empty());
  CHECK(env.decide(batch == 1));
  CHECK(!env.decide(env.parseCondition("h == 1")));
  CHECK(!env.decide(env.parseCondition("w == n")));
  CHECK(env.decide(env.parseCondition("s0 >= 1")));
  CHECK(textOf(env.recordedGuards()) == "batch == 1; h != 1; w != n");
}

TEST_CASE("the general case obeys the guards") {
  for (const std::string given : {"h % 4 == 1", "h == 2*w + 1", "h >= 1000", "h <= 5", "k >= 7", "x <= -3",
                                  "x <= -3 and x % 5 == 1", "h % 4 == 1 and h <= 20"}) {
    CAPTURE(given);
    const ShapeEnv env = testEnv(given);
    Bindings at;
    for (const Symbol& symbol : env.symbols()) at[symbol.name] = env.example(symbol.value);
    for (const Guard& guard : env.recordedGuards()) CHECK(evaluate(guard.condition, at));
  }
}

TEST_CASE("specialize freezes a size at its example") {
  ShapeEnv env;
  const SymInt size = env.newSize(6);
  CHECK(env.specialize(2 * size) == 12);
  CHECK(textOf(env.recordedGuards()) == "s0 == 6");
  CHECK(env.simplify(size + 1).isSameAs(7));
}

TEST_CASE("simplify leaves a branch that would divide by zero") {
  ShapeEnv env = testEnv();
  const SymInt value = env.parse("h // w if n == 1 else 5");
  env.require(env.parseCondition("w == 0"));
  CHECK(evaluate(env.simplify(value), {{"h", 1}, {"w", 0}, {"n", 2}}) == 5);
}

TEST_CASE("a limit on layouts may leave out the example, which still picks the branches") {
  ShapeEnv env;
  const SymInt size = env.newSize(1);
  env.limitLayout(size >= 2);
  CHECK(textOf(env.layoutGuards()) == "s0 >= 2");
  CHECK(!env.likely(size >= 2));
  CHECK_THROWS_AS(env.promoteLayoutGuards(), Unsupported);
  CHECK(env.recordedGuards().empty());
}

TEST_CASE("a layout guard never helps a proof, until it is promoted") {
  ShapeEnv env;
  const SymInt size = env.newSize(4);
  CHECK(env.decideLayout(size >= 2));
  CHECK(env.decideLayout(size >= 2));
  CHECK(!env.decideLayout(size == 1));
  CHECK(textOf(env.layoutGuards()) == "s0 >= 2");
  CHECK(env.recordedGuards().empty());
  CHECK(env.prove(size >= 2) == Unknown);
  CHECK(env.range(size).min == 0);
  CHECK(toString(max(size, 2)) == "max(s0, 2)");

  env.promoteLayoutGuards();
  CHECK(textOf(env.recordedGuards()) == "s0 >= 2");
  CHECK(env.layoutGuards().empty());
  CHECK(max(size, 2).isSameAs(size));
}

TEST_CASE("what a scope learns ends with it") {
  ShapeEnv env = testEnv();
  const SymInt h = env.parse("h");
  const SymInt w = env.parse("w");
  const SymBool claim = w >= 3;
  {
    const FactScope outer(env, h >= 4);
    env.require(w == h);
    env.decideLayout(h >= 9);
    {
      const FactScope inner(env, h <= 4);
      CHECK(env.simplify(w).isSameAs(4));
    }
    CHECK(env.simplify(w).isSameAs(h));
    CHECK(env.proves(claim));
    CHECK(max(h, 2).isSameAs(h));
    CHECK_THROWS_AS(FactScope(env, h == 0), ShapeError);
  }
  CHECK(env.prove(claim) == Unknown);
  CHECK(env.simplify(w).isSameAs(w));
  CHECK(toString(max(h, 2)) == "max(h, 2)");
  CHECK(env.recordedGuards().empty());
  CHECK(env.layoutGuards().empty());
}

TEST_CASE("a committed scope leaves conditional guards") {
  ShapeEnv env = testEnv();
  FactScope scope(env, env.parseCondition("h >= 4"));
  env.require(env.parseCondition("w == 2"));
  env.assume(env.parseCondition("n <= 3"));
  env.decideLayout(env.parseCondition("s0 != 1"));
  scope.commit();
  CHECK(textOf(env.recordedGuards()) == "h <= 3 or w == 2");
  CHECK(textOf(env.facts()) == "h <= 3 or n <= 3");
  CHECK(textOf(env.layoutGuards()) == "h <= 3 or s0 != 1");
  CHECK(env.prove(env.parseCondition("w == 2")) == Unknown);
}

TEST_CASE("an unbacked symbol has relations, but no value") {
  ShapeEnv env;
  const SymInt size = env.newSize(6);
  const SymInt count = env.newUnbacked({.min = 0}, "nonzero");
  env.assume(count <= size);
  CHECK(toString(count) == "u0");
  CHECK(env.asSymbol(count)->isUnbacked);
  CHECK(env.dependsOnData(count + size));
  CHECK(!env.dependsOnData(size));
  CHECK(min(count, size).isSameAs(count));
  CHECK(env.recordedGuards().empty());
  CHECK(env.facts().size() == 1);
  CHECK_THROWS_AS(env.specialize(count), Unsupported);
  CHECK_THROWS_AS(env.assume(count > size), ShapeError);

  const SymInt later = env.newSize(3);
  env.require(later == count);
  CHECK(env.simplify(count).isSameAs(later));
  CHECK(env.simplify(later).isSameAs(later));
}

TEST_CASE("duck sizing and 0/1 specialisation are options") {
  ShapeEnv plain;
  CHECK(!plain.newSize(4).isSameAs(plain.newSize(4)));
  CHECK(plain.range(plain.newSize(1)).min == 0);

  ShapeEnv duck({.duckSizing = true});
  CHECK(duck.newSize(4).isSameAs(duck.newSize(4)));
  CHECK(!duck.newSize(4).isSameAs(duck.newSize(0)));

  ShapeEnv specialised({.specializeZeroOne = true});
  CHECK(specialised.newSize(0).isSameAs(0));
  CHECK(specialised.newSize(1).isSameAs(1));
  CHECK(specialised.range(specialised.newSize(4)).min == 2);
}

TEST_CASE("declarations are checked") {
  ShapeEnv env = testEnv();
  CHECK_THROWS_AS(env.newSymbol("h"), InputError);
  CHECK_THROWS_AS(env.newSymbol("not a name"), InputError);
  CHECK_THROWS_AS(env.newSymbol("empty", {.min = 2, .max = 1}), InputError);
  CHECK_THROWS_AS(env.newSize(-1), InputError);
  CHECK(env.findSymbol("empty") == nullptr);
  CHECK(env.asSymbol(env.parse("h + 1")) == nullptr);
  CHECK(toString(env.newSize(2)) == "s3");
}

TEST_CASE("environments do not mix") {
  ShapeEnv env = testEnv();
  const ShapeEnv other = testEnv();
  const SymInt own = env.parse("h");
  const SymInt foreign = other.parse("w");
  const SymInt terms[] = {own, 1, other.parse("h")};
  CHECK_THROWS_AS(own + foreign, InputError);
  CHECK_THROWS_AS(sum(terms), InputError);
  CHECK_THROWS_AS(own * foreign, InputError);
  CHECK_THROWS_AS(floorDiv(own, foreign), InputError);
  CHECK_THROWS_AS(max(own, foreign), InputError);
  CHECK_THROWS_AS(select(own > 1, foreign, 1), InputError);
  CHECK_THROWS_AS((own > 1) & (foreign > 1), InputError);
  CHECK_THROWS_AS(toFloat(own) * toFloat(foreign), InputError);
  CHECK_THROWS_AS(env.require(foreign > 1), InputError);
  CHECK_THROWS_AS(env.decideLayout(foreign > 1), InputError);
  CHECK_THROWS_AS(env.range(foreign), InputError);
  CHECK_THROWS_AS(env.simplify(foreign), InputError);
  CHECK_THROWS_AS(env.example(foreign), InputError);
}

TEST_CASE("a fork knows as much, and then goes its own way") {
  ShapeEnv env = testEnv("h >= 1");
  env.assume(env.newUnbacked() < env.parse("h"));
  env.decideLayout(env.parseCondition("w != 1"));
  ShapeEnv fork = env.fork();
  CHECK(!fork.isSameAs(env));
  CHECK(textOf(fork.recordedGuards()) == "h >= 1");
  CHECK(textOf(fork.layoutGuards()) == "w != 1");
  CHECK(fork.proves(fork.parseCondition("u0 <= h")));

  fork.require(fork.parseCondition("n == 3"));
  CHECK(env.recordedGuards().size() == 1);
  CHECK(env.import(fork.parse("h*w + 1")).isSameAs(env.parse("h*w + 1")));
}

TEST_CASE("import renames a stranger whose name is taken, once") {
  ShapeEnv env;
  ShapeEnv other;
  env.newUnbacked();
  const SymInt stranger = other.newUnbacked({.min = 2, .max = 5});
  const SymInt imported = env.import(stranger);
  CHECK(toString(imported) == "u1");
  CHECK(env.range(imported).max == 5);
  CHECK(env.dependsOnData(imported));
  CHECK(env.import(stranger + 1).isSameAs(imported + 1));
  CHECK(other.import(imported).isSameAs(stranger));
  CHECK(env.import(SymInt(INT64_MAX)).isSameAs(INT64_MAX));
}

TEST_CASE("a substitution applies the rules again") {
  const ShapeEnv source = testEnv();
  ShapeEnv target;
  const SymInt half = target.newSymbol("half");
  Substitution substitute(target);
  substitute.bind(source.parse("h"), 2 * half);
  substitute.bind(source.parse("w"), 0);
  CHECK(substitute.isBound(source.parse("h")));
  CHECK(!substitute.isBound(source.parse("n")));
  CHECK(substitute(source.parse("(h + 1) // 2 + w*n")).isSameAs(half));
  CHECK(substitute(source.parseCondition("w == 0 or h % w == 1")).isTrue());
  CHECK(substitute(source.parse("h // w if w != 0 else 4")).isSameAs(4));
  CHECK(toString(substitute(source.parse("k + 1"))) == "k + 1");
  CHECK_THROWS_AS(substitute(source.parse("h // w")), ShapeError);
  CHECK_THROWS_AS(substitute.bind(source.parse("h + 1"), 1), InputError);
}

TEST_CASE("formulas can be taken apart") {
  const ShapeEnv env = testEnv();
  const std::vector<SymInt> symbols = freeSymbols(env.parse("max(w, floor(h*1.3)) + w"));
  REQUIRE(symbols.size() == 2);
  CHECK(toString(symbols[0]) == "h");
  CHECK(freeSymbols(SymInt(INT64_MAX)).empty());

  const std::optional<Affine> affine = asAffine(env.parse("3*h - 2"));
  REQUIRE(affine);
  CHECK(affine->scale == 3);
  CHECK(affine->offset == -2);
  CHECK(!asAffine(env.parse("h*w")));
  CHECK(!asAffine(7));
}

}  // namespace
}  // namespace metatrace::test
