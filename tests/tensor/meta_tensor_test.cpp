#include "metatrace/symbolic/evaluate.h"
#include "metatrace/tensor/contents.h"
#include "metatrace/tensor/modes.h"
#include "metatrace/tensor/strides.h"

#include <doctest/doctest.h>

#include <thread>

namespace metatrace::test {
namespace {

TEST_CASE("a contiguous tensor") {
  ShapeEnv env;
  const SymInt batch = env.newSymbol("batch");
  const MetaTensor tensor = MetaTensor::contiguous(env, {2, batch, 3}, DType::Float16);
  CHECK(toString(tensor) == "float16[2, batch, 3]");
  CHECK(toString(tensor.strides()) == "[3*batch, 3, 1]");
  CHECK(toString(tensor.numel()) == "6*batch");
  CHECK(toString(tensor.storage()->nbytes()) == "12*batch");
  CHECK(tensor.hasCanonicalStrides());
  CHECK(tensor.size(-2).isSameAs(batch));
  CHECK_THROWS_AS(tensor.size(3), ShapeError);
  CHECK_THROWS_AS(tensor.stride(-4), ShapeError);
}

TEST_CASE("empty and impossible tensors") {
  const ShapeEnv env;
  const MetaTensor empty = MetaTensor::contiguous(env, {2, 0, 3}, DType::Float32);
  CHECK(toString(empty.strides()) == "[3, 3, 1]");
  CHECK(empty.numel().isSameAs(0));
  CHECK(empty.storage()->nbytes().isSameAs(0));
  CHECK(MetaTensor::contiguous(env, {}, DType::Int64).storage()->nbytes().isSameAs(8));
  CHECK_THROWS_AS(MetaTensor::strided(env, {.sizes = {2}, .strides = {1, 1}}), ShapeError);
  CHECK_THROWS_AS(MetaTensor::contiguous(env, Dims(65, 1), DType::Bool), ShapeError);
  CHECK_THROWS_AS(MetaTensor::contiguous(env, {int64_t{1} << 40, int64_t{1} << 40}, DType::Bool), ShapeError);
}

TEST_CASE("a strided tensor's storage ends at its last element") {
  ShapeEnv env;
  const SymInt rows = env.newSymbol("rows");
  const SymInt bytes = extentInBytes({.sizes = {rows, 3}, .strides = {10, 2}, .offset = 5});
  CHECK(evaluate(bytes, {{"rows", 0}}) == 0);
  CHECK(evaluate(bytes, {{"rows", 4}}) == 4 * (5 + 30 + 4 + 1));
}

TEST_CASE("views share a storage and a base") {
  const MetaTensor base = MetaTensor::contiguous(ShapeEnv(), {2, 3}, DType::Float32);
  const MetaTensor transposed = base.view({3, 2}, {1, 3}, 0);
  const MetaTensor row = transposed.view({2}, {3}, 1);
  CHECK(!base.base());
  CHECK(row.base().isSameAs(base));
  CHECK(row.sharesStorageWith(base));
  CHECK(!transposed.hasCanonicalStrides());
  CHECK(!base.changed(transposed.meta()).base());
  CHECK(row.changed(base.meta()).base().isSameAs(base));
}

TEST_CASE("a tensor keeps its environment alive") {
  MetaTensor tensor;
  {
    ShapeEnv env;
    tensor = MetaTensor::contiguous(env, {env.newSymbol("n") + 1}, DType::Int8);
  }
  CHECK(toString(tensor) == "int8[n + 1]");
}

TEST_CASE("dense strides by memory format") {
  CHECK(toString(denseStrides({2, 3, 4, 5}, MemoryFormat::ChannelsLast)) == "[60, 1, 15, 3]");
  CHECK(toString(denseStrides({2, 3, 4, 5, 6}, MemoryFormat::ChannelsLast3d)) == "[360, 1, 90, 18, 3]");
  CHECK_THROWS_AS(denseStrides({2, 3}, MemoryFormat::ChannelsLast), ShapeError);
  CHECK_THROWS_AS(denseStrides({2, 3}, MemoryFormat::Preserve), ShapeError);
}

TEST_CASE("a transposed operand needs no layout guard") {
  ShapeEnv env;
  const SymInt batch = env.newSymbol("batch", {.min = 1}, 2);
  const SymInt seq = env.newSymbol("seq", {.min = 1}, 7);
  const Dims sizes{batch, 4, seq, 8};
  const MetaTensor heads = MetaTensor::strided(env, {.sizes = sizes, .strides = {32 * seq, 8, 32, 1}});
  const MetaTensor angles = MetaTensor::contiguous(env, {1, 1, seq, 8}, DType::Float32);
  const MetaTensor* const operands[] = {&heads, &angles};
  CHECK(toString(elementwiseStrides(env, sizes, operands).values) == "[32*seq, 8, 32, 1]");
  CHECK(toString(preservedStrides(env, heads).values) == "[32*seq, 8, 32, 1]");
  CHECK(env.layoutGuards().empty());
}

std::string elementsText(const MetaTensor& tensor) {
  const std::optional<std::vector<SymScalar>> elements = elementsOf(tensor);
  if (!elements) return "unknown";
  std::string text;
  for (const SymScalar& element : *elements) text += (text.empty() ? "" : " ") + toString(element);
  return text;
}

TEST_CASE("views see a small tensor's elements, until a write") {
  ShapeEnv env;
  const MetaTensor tensor = MetaTensor::contiguous(env, {2, 2}, DType::Int64);
  CHECK(elementsText(tensor) == "unknown");
  setElements(tensor, {{SymInt(1), env.newSymbol("n"), SymInt(3), SymInt(4)}});
  CHECK(elementsText(tensor) == "1 n 3 4");
  CHECK(elementsText(tensor.view({2, 2}, {1, 2}, 0)) == "1 3 n 4");
  CHECK(elementsText(tensor.view({3}, {0}, 1)) == "n n n");
  CHECK(elementsText(tensor.view({2}, {1}, 3)) == "unknown");
  CHECK(elementsText(tensor.view({env.parse("n")}, {0}, 0)) == "unknown");
  CHECK(elementsText(tensor.view({.dtype = DType::Float64, .sizes = {4}, .strides = {1}})) == "unknown");
  CHECK(elementsText(tensor.view({.dtype = DType::Int64, .sizes = {4}, .strides = {1}, .isNeg = true})) == "unknown");
  tensor.storage()->noteWrite();
  CHECK(elementsText(tensor) == "unknown");
  CHECK(tensor.storage()->version() == 1);
}

TEST_CASE("elements are converted to the dtype, or not kept") {
  ShapeEnv env;
  const SymInt n = env.newSymbol("n");
  const struct {
    DType dtype;
    SymScalar value;
    std::string expected;
  } cases[] = {
      {DType::Int64, SymFloat(-2.7), "-2"},
      {DType::Int64, SymFloat(1e30), "unknown"},
      {DType::Int32, SymInt(int64_t{1} << 40), "unknown"},
      {DType::Int32, n, "unknown"},
      {DType::Bool, n, "n != 0"},
      {DType::Float32, SymInt(16777217), "16777216.0"},
      {DType::Float64, SymBool(true), "1.0"},
      {DType::Float16, SymFloat(0.1), "unknown"},
  };
  for (const auto& c : cases) {
    const MetaTensor tensor = MetaTensor::contiguous(env, {}, c.dtype);
    setElements(tensor, {&c.value, 1});
    CHECK(elementsText(tensor) == c.expected);
  }
  CHECK(!canHoldElements(MetaTensor::contiguous(env, {kMostKnownElements + 1}, DType::Int64)));
}

TEST_CASE("an answer belongs to one question about one view") {
  ShapeEnv env;
  const MetaTensor mask = MetaTensor::contiguous(env, {8}, DType::Bool);
  rememberAnswer(mask, DataQuestion::NonzeroCount, env.newUnbacked());
  CHECK(toString(recallAnswer(mask.view({8}, {1}, 0), DataQuestion::NonzeroCount).value()) == "u0");
  CHECK(!recallAnswer(mask, DataQuestion::UniqueCount));
  CHECK(!recallAnswer(mask.view({4}, {1}, 0), DataQuestion::NonzeroCount));
  mask.storage()->noteWrite();
  CHECK(!recallAnswer(mask, DataQuestion::NonzeroCount));
}

TEST_CASE("modes nest, and belong to one thread") {
  const ModeScope outer({.isGradEnabled = false});
  {
    const ModeScope inner({.cpuAutocast = DType::BFloat16});
    CHECK(currentModes().isGradEnabled);
    CHECK(currentModes().cpuAutocast.has_value());
  }
  CHECK(!currentModes().isGradEnabled);
  CHECK(!currentModes().cpuAutocast.has_value());
  std::thread([] { CHECK(currentModes().isGradEnabled); }).join();
}

}  // namespace
}  // namespace metatrace::test
