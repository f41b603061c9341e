#include "metatrace/ops/op_call.h"
#include "metatrace/tensor/contents.h"

#include <doctest/doctest.h>

#include <ostream>

namespace metatrace::test {
namespace {

Arg number(int64_t value) { return Arg(SymInt(value)); }
Arg real(double value) { return Arg(SymFloat(value)); }

std::vector<Result> call(ShapeEnv& env, std::string_view name, std::initializer_list<Arg> args) {
  std::vector<Result> results;
  applyRule(*RuleTable::builtin().find(name), env, {args.begin(), args.size()}, results);
  return results;
}

std::string shown(const MetaTensor& tensor) {
  const auto elements = elementsOf(tensor);
  if (!elements) return "unknown";
  std::string text;
  for (const SymScalar& element : *elements) text += (text.empty() ? "" : ", ") + toString(element);
  return text;
}

/// The elements of the result of a call, or `unknown`.
std::string elementsAfter(ShapeEnv& env, std::string_view name, std::initializer_list<Arg> args) {
  return shown(std::get<MetaTensor>(call(env, name, args).at(0)));
}

MetaTensor holding(const ShapeEnv& env, DType dtype, std::initializer_list<SymScalar> elements) {
  MetaTensor tensor = MetaTensor::contiguous(env, {elements.size()}, dtype);
  setElements(tensor, {elements.begin(), elements.size()});
  return tensor;
}

}  // namespace

TEST_CASE("small integer tensors carry their elements through arithmetic") {
  ShapeEnv env;
  const SymInt n = env.newSymbol("n", {.min = 1});
  const MetaTensor pair = holding(env, DType::Int64, {n, SymInt(-7)});
  const MetaTensor narrow = holding(env, DType::Int32, {SymInt(INT32_MAX)});
  const MetaTensor opaque = MetaTensor::contiguous(env, {2}, DType::Int64);
  const Arg x(&pair);

  CHECK(elementsAfter(env, "aten.add.Tensor", {x, x, number(2)}) == "3*n, -21");
  CHECK(elementsAfter(env, "aten.rsub.Scalar", {x, number(0), number(1)}) == "-n, 7");
  CHECK(elementsAfter(env, "aten.floor_divide.Scalar", {x, number(2)}) == "n // 2, -4");
  CHECK(elementsAfter(env, "aten.eq.Scalar", {Arg(&narrow), number(0)}) == "False");
  CHECK(elementsAfter(env, "aten.clamp_min.default", {x, number(0)}) == "n, 0");

  CHECK(elementsAfter(env, "aten.mul.Tensor", {x, Arg(&opaque)}) == "unknown");
  CHECK(elementsAfter(env, "aten.mul.Scalar", {x, number(INT64_MAX)}) == "unknown");
  CHECK(elementsAfter(env, "aten.mul.Scalar", {Arg(&narrow), number(2)}) == "unknown");
  CHECK(elementsAfter(env, "aten.floor_divide.Scalar", {x, number(0)}) == "unknown");
  CHECK(env.guards().empty());
}

TEST_CASE("float elements round as their dtype does") {
  ShapeEnv env;
  const MetaTensor single = holding(env, DType::Float32, {SymFloat(16777216.0), SymFloat(0.1)});
  const MetaTensor wide = holding(env, DType::Float64, {SymFloat(16777216.0)});
  const Arg x(&single);

  CHECK(elementsAfter(env, "aten.add.Scalar", {x, number(1), number(1)}) == "16777216.0, 1.100000023841858");
  CHECK(elementsAfter(env, "aten.add.Scalar", {Arg(&wide), number(1), number(1)}) == "16777217.0");
  CHECK(elementsAfter(env, "aten.sub.Scalar", {Arg(&wide), number(1), number(-1)}) == "16777217.0");
  CHECK(elementsAfter(env, "aten.mul.Scalar", {x, real(0.1)}) == "1677721.625, 0.010000000707805157");
  CHECK(elementsAfter(env, "aten.eq.Scalar", {x, real(0.1)}) == "False, True");

  CHECK(elementsAfter(env, "aten.add.Scalar", {x, number(1), real(0.3)}) == "unknown");
  CHECK(elementsAfter(env, "aten.div.Scalar", {x, number(0)}) == "unknown");
}

TEST_CASE("a literal holds its values") {
  ShapeEnv env;
  const Arg values[] = {Arg(env.newSymbol("n")), real(2.5)};
  const Arg size[] = {number(2), number(1)};
  auto literal = [&](std::span<const Arg> given) {
    return elementsAfter(env, "metatrace.literal.default",
                         {Arg::ofList(given), Arg::ofList(size), Arg(DType::Int64), Arg()});
  };
  CHECK(literal(values) == "n, 2");
  CHECK(literal({}) == "unknown");
}

TEST_CASE("a write leaves the elements that it stored") {
  ShapeEnv env;
  const MetaTensor whole = holding(env, DType::Int64, {SymInt(1), SymInt(2)});
  const MetaTensor first = whole.view({}, {}, 0);
  const MetaTensor second = whole.view({}, {}, 1);
  const MetaTensor half = holding(env, DType::Float32, {SymFloat(7.5)});
  const MetaTensor opaque = MetaTensor::contiguous(env, {2}, DType::Int64);
  const Arg x(&whole);

  CHECK(elementsAfter(env, "aten.mul_.Scalar", {x, number(3)}) == "3, 6");
  CHECK(shown(second) == "6");
  CHECK(elementsAfter(env, "aten.add_.Tensor", {x, x, number(1)}) == "6, 12");
  CHECK(elementsAfter(env, "aten.add_.Tensor", {x, Arg(&opaque), number(1)}) == "unknown");
  CHECK(elementsAfter(env, "aten.copy_.default", {x, Arg(&half), Arg(SymBool(false))}) == "7, 7");
  CHECK(elementsAfter(env, "aten.zero_.default", {x}) == "0, 0");
  CHECK(elementsAfter(env, "aten.fill_.Scalar", {x, number(4)}) == "4, 4");

  SUBCASE("unless it went to a part") {
    call(env, "aten.add_.Scalar", {Arg(&second), number(1), number(1)});
    CHECK(shown(whole) == "unknown");
  }
  SUBCASE("or read what it was writing") {
    const MetaTensor repeated = first.view({2}, {0}, 0);
    CHECK(elementsAfter(env, "aten.add_.Tensor", {x, Arg(&repeated), number(1)}) == "unknown");
  }
}

TEST_CASE("an optimizer's step count stays known") {
  ShapeEnv env;
  const MetaTensor step = holding(env, DType::Float32, {SymFloat(2.0)});
  const MetaTensor one = holding(env, DType::Float32, {SymFloat(1.0)}).view({}, {}, 0);
  const Arg steps[] = {Arg(&step)};

  CHECK(call(env, "aten._foreach_add_.Tensor", {Arg::ofList(steps), Arg(&one), real(1.0)}).empty());
  CHECK(shown(step) == "3.0");
  CHECK(step.storage()->version() == 1);
  call(env, "aten._foreach_sqrt_.default", {Arg::ofList(steps)});
  CHECK(shown(step) == "unknown");
}

}  // namespace metatrace::test
