#include "metatrace/ops/op_call.h"

#include <doctest/doctest.h>

#include <ostream>

using namespace metatrace;

TEST_CASE("each built-in operator has one definition") {
  for (const Rule* rule : RuleTable::builtin().all()) REQUIRE(RuleTable::builtin().find(rule->name) == rule);
}

TEST_CASE("a schema gives types, marks and defaults") {
  ArgArena arena;
  const Schema schema("(Tensor(a!) self, Tensor?[] indices, int[2] stride=[1, 2], *, str mode=\"a, b\", "
                      "ScalarType? dtype=None, float eps=1e-05) -> Tensor(a!)",
                      arena);
  const std::vector<Parameter>& parameters = schema.parameters();
  REQUIRE(parameters.size() == 6);
  CHECK(parameters[0].isMutated);
  CHECK(parameters[1].hasOptionalItems);
  CHECK(parameters[2].listLength == 2);
  CHECK(parameters[2].defaultValue->list()[1].symInt().isSameAs(2));
  CHECK(parameters[3].isKeywordOnly);
  CHECK(parameters[3].defaultValue->string() == "a, b");
  CHECK(parameters[4].defaultValue->isNone());
  CHECK(parameters[5].defaultValue->symFloat().constant() == 1e-05);
  CHECK(schema.returns() == "Tensor(a!)");
}

TEST_CASE("a malformed schema is refused") {
  ArgArena arena;
  for (const char* text : {"", "Tensor self", "(Tensor self)", "(Tensr self) -> Tensor", "(int[ x) -> Tensor",
                           "(int) -> Tensor", "(int x=oops) -> Tensor"})
    CHECK_THROWS_AS(Schema(text, arena), InputError);
}

TEST_CASE("binding names the argument that is wrong") {
  ArgArena arena;
  const Schema schema("(int dim, *, bool keep=False) -> Tensor", arena);
  auto bind = [&](std::vector<NamedArg> given) { schema.bind(given, arena.allocate(2)); };
  const Arg one(SymInt(1));
  CHECK_NOTHROW(bind({{"", one}}));
  CHECK_THROWS_WITH(bind({}), "the argument 'dim' is missing");
  CHECK_THROWS_WITH(bind({{"", one}, {"", one}}), "too many positional arguments");
  CHECK_THROWS_WITH(bind({{"", one}, {"dim", one}}), "'dim' is given twice");
  CHECK_THROWS_WITH(bind({{"axis", one}}), "there is no argument 'axis'");
  CHECK_THROWS_WITH(bind({{"dim", Arg(SymFloat(0.5))}}), "'dim' must be int, not a float");
}

TEST_CASE("in-place and out= forms are derived from one rule") {
  RuleTable rules;
  rules
      .add("demo.twice.default", "(Tensor self, int n=2) -> Tensor",
           [](OpCall& op) { op.returns(op.newLike(op.tensor(0))); })
      .inPlace()
      .out();
  CHECK(rules.find("demo.twice_.default")->schema.text() == "(Tensor(a!) self, int n=2) -> Tensor(a!)");
  CHECK(rules.find("demo.twice.out")->schema.text() == "(Tensor self, int n=2, *, Tensor(a!) out) -> Tensor(a!)");
  CHECK_THROWS_AS(rules.add("demo.twice.out", "() -> Tensor", {}), InputError);

  ShapeEnv env;
  const MetaTensor x = MetaTensor::contiguous(env, {2, 3}, DType::Float32);
  const MetaTensor out = MetaTensor::contiguous(env, {0}, DType::Float32);
  std::vector<Result> results;
  applyRule(*rules.find("demo.twice.out"), env, {{Arg(&x), Arg(SymInt(2)), Arg(&out)}}, results);
  const auto& resized = std::get<MetaTensor>(results.at(0));
  CHECK(toString(resized) == "float32[2, 3]");
  CHECK(resized.sharesStorageWith(out));
  CHECK(out.storage()->nbytes().isSameAs(24));
  CHECK(out.storage()->version() == 1);
  CHECK(x.storage()->version() == 0);
}

TEST_CASE("a rule that replaces a built-in one is still that operator") {
  const Rule& builtin = *RuleTable::builtin().find("aten.embedding.default");
  RuleTable rules = RuleTable::withBuiltins();
  rules.remove(builtin.name);
  rules.add(builtin.name, builtin.schema.text(), builtin.function);
  const Rule& own = *rules.find(builtin.name);
  CHECK((&own != &builtin && own.isEmbedding && own.bytesRead && own.scratch));
  // It may keep state, so it runs for every node.
  CHECK((builtin.isWorthCaching && !own.isWorthCaching));
}
