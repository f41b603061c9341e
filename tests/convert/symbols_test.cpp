#include "toy_runtime.h"

namespace metatrace::test {
namespace {

std::string originsOf(const ShapeEnv& env) {
  std::string text;
  for (const Symbol& symbol : env.symbols()) text += (text.empty() ? "" : " ") + symbol.origin.reason;
  return text;
}

TEST_CASE("C12: strides are products of sizes where they fit") {
  const struct {
    std::string why;
    Ints sizes, strides;
    int64_t offset;
    std::string expected;
  } cases[] = {
      {"contiguous", {2, 3, 4}, {12, 4, 1}, 0, "[s0, s1, s2] [s1*s2, s2, 1] 0"},
      {"transposed", {3, 2}, {1, 3}, 0, "[s0, s1] [1, s0] 0"},
      {"sizes of 1", {1, 1, 4}, {4, 4, 1}, 0, "[s0, s1, s2] [s1*s2, s2, 1] 0"},
      {"one channel, last", {2, 1, 3, 4}, {12, 1, 4, 1}, 0, "[s0, s1, s2, s3] [s1*s2*s3, 1, s1*s3, s1] 0"},
      {"expanded", {5, 3}, {0, 1}, 0, "[s0, s1] [0, 1] 0"},
      {"overlapping", {3, 3}, {1, 1}, 0, "[s0, s1] [1, 1] 0"},
      {"a gap between rows", {2, 3, 4}, {30, 10, 1}, 5, "[s0, s1, s2] [s1*s3, s3, 1] s4"},
      {"reversed", {2, 3}, {-3, 1}, 3, "[s0, s1] [-s1, 1] s2"},
      {"no dimension", {}, {}, 2, "[] [] s0"},
  };
  for (const auto& c : cases) {
    CAPTURE(c.why);
    const ShapeEnv env;
    MetaConverter converter(env);
    CHECK(geometryOf(convert(converter, alias(dense({100}), c.sizes, c.strides, c.offset))) == c.expected);
    CHECK(env.recordedGuards().size() + env.layoutGuards().size() == 0);
  }
}

TEST_CASE("C12: without an environment everything is a constant") {
  MetaConverter converter;
  const Fake fake = convert(converter, view(dense({4, 10}), {3, 2}, {10, 2}, 11));
  CHECK(geometryOf(fake) == "[3, 2] [10, 2] 11");
  CHECK(fake->storage()->env().symbols().empty());
}

TEST_CASE("C12: a storage's size is a formula of the tensor that fills it, else a symbol") {
  MetaConverter converter{ShapeEnv()};
  CHECK(toString(convert(converter, dense({2, 3}))->storage()->nbytes()) == "4*s0*s1");
  CHECK(toString(convert(converter, alias(dense({9}), {2}, {1}))->storage()->nbytes()) == "s3");
}

TEST_CASE("C12: symbols record their origin, and a view adds no guard") {
  const ShapeEnv env;
  MetaConverter converter(env);
  const Toy strided = view(dense({9}), {3}, {2}, 1);
  strided->grad = dense({3});
  const Fake named = convert(converter, strided, {.name = "x"});
  const Toy first = dense({2});
  const Fake numbered = convert(converter, first);
  convert(converter, first);
  convert(converter, dense({2}));
  CHECK(originsOf(env) == "x._base.size(0) x.size(0) x.stride(0) x.storage_offset() x.grad.size(0) tensor0.size(0) "
                          "tensor1.size(0)");
  CHECK(env.recordedGuards().size() + env.layoutGuards().size() == 0);
}

TEST_CASE("C12: each dimension may be fixed or dynamic") {
  MetaConverter converter{ShapeEnv()};
  const Toy toy = dense({2, 3, 4});
  toy->grad = dense({2, 3, 4});
  const Fake fake = convert(converter, toy, {.dynamicDims = Ints{-2}});
  CHECK(geometryOf(fake) == "[2, s0, 4] [4*s0, 4, 1] 0");
  CHECK(toString(*fake->grad) == "float32[2, s1, 4]");

  const Fake fixed = convert(converter, view(dense({9}), {3}, {2}, 1), {.dynamicDims = Ints{}});
  CHECK(geometryOf(fixed) == "[3] [2] 1");
  CHECK(geometryOf(fixed->viewOf) == "[9] [1] 0");
}

TEST_CASE("C13: sizes 0 and 1 and equal sizes get their own symbols") {
  const ShapeEnv env;
  MetaConverter converter(env);
  CHECK(toString(convert(converter, dense({5, 1, 5, 7, 0}))->sizes()) == "[s0, s1, s2, s3, s4]");
  CHECK(env.recordedGuards().empty());
}

TEST_CASE("C13: where the environment assumes otherwise, that shows as guards") {
  const ShapeEnv env({.duckSizing = true, .specializeZeroOne = true});
  MetaConverter converter(env);
  const Fake fake = convert(converter, dense({5, 1, 5, 7, 0}), {.name = "x"});
  CHECK(toString(fake->sizes()) == "[s0, 1, s0, s3, 0]");
  CHECK(originsOf(env) == "x.size(0) x.size(1) x.size(2) x.size(3) x.size(4)");
  CHECK(env.recordedGuards().size() == 3);
  CHECK(env.proves(env.parseCondition("s1 == 1 and s2 == s0 and s4 == 0")));
}

TEST_CASE("C14: jagged tensors with the same rows share an unbacked size") {
  ShapeEnv env;
  env.newSymbol("j2");
  MetaConverter converter(env);
  auto jagged = [&](int64_t id) {
    const Toy toy = dense({2, 1, 3});
    toy->fields.isNested = true;
    toy->fields.traits = {.layout = Layout::Jagged, .ragged = {.dim = 1, .id = id}};
    return convert(converter, toy, {.dynamicDims = Ints{}});
  };
  CHECK(geometryOf(jagged(1)) == "[2, j1, 3] [3*j1, 3, 1] 0");
  CHECK(jagged(1)->size(1).isSameAs(jagged(1)->size(1)));
  CHECK(env.dependsOnData(jagged(1)->size(1)));
  CHECK(toString(jagged(2)->size(1)) == "j2_");
}

}  // namespace
}  // namespace metatrace::test
