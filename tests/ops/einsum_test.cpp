#include "metatrace/ops/op_call.h"
#include "metatrace/tensor/modes.h"
#include "support/call_cases.h"

#include <doctest/doctest.h>

#include <ostream>

namespace metatrace::test {
namespace {

/// Calls `einsum` on contiguous float32 operands.
struct Einsum {
  ShapeEnv env;
  SymInt b = env.newSymbol("b", {.min = 1});
  SymInt s = env.newSymbol("s", {.min = 1});
  Device device;

  /// The result, its strides and any layout guards.
  std::string einsum(std::string_view equation, std::initializer_list<Dims> operands) {
    ArgArena arena;
    std::vector<Arg> tensors;
    for (const Dims& sizes : operands)
      tensors.emplace_back(arena.save(MetaTensor::contiguous(env, sizes, DType::Float32, device)));
    const Arg args[] = {Arg(equation), Arg::ofList(tensors), Arg()};
    std::vector<Result> results;
    applyRule(*RuleTable::builtin().find("aten.einsum.default"), env, args, results);
    CHECK(env.guards().empty());

    const MetaTensor& result = std::get<MetaTensor>(results.front());
    std::string text = toString(result) + ":" + toString(result.strides());
    for (const Guard& guard : env.layoutGuards()) text += " if " + toString(guard.condition);
    return text;
  }
};

}  // namespace

TEST_CASE("einsum of one operand is a view or a sum") {
  checkCalls({
      {"einsum.default('ii->i', [float32[n, n]])", "float32[n]:[n + 1] view"},
      {"einsum.default('ba', [float32[2, 3]])", "float32[3, 2]:[1, 3] view"},
      {"einsum.default('ij->i', [int32[b, 4]])", "int64[b]"},
      {"einsum.default('ij->k', [float32[2, 4]])", "error: the result's subscript k is in no operand"},
      {"einsum.default('i.j', [float32[2, 4]])", "error: '.' is not a subscript"},
      {"einsum.default('ijk', [float32[2, 4]])", "error: float32[2, 4] cannot take 3 subscripts"},
  });
}

TEST_CASE_FIXTURE(Einsum, "einsum keeps the layout of its last step") {
  CHECK_EQ(einsum("bhqd,bhkd->bhqk", {{b, 2, s, 4}, {b, 2, 3, 4}}), "float32[b, 2, s, 3]:[6*s, 3*s, 3, 1]");
  CHECK_EQ(einsum("ibd,jbd->ijb", {{s, b, 4}, {3, b, 4}}), "float32[s, 3, b]:[3, 1, 3*s]");
  CHECK_EQ(einsum("ij,jk->ki", {{2, 4}, {4, 3}}), "float32[3, 2]:[2, 1]");
  CHECK_EQ(einsum("...ij,jk", {{5, 2, 4}, {4, 3}}), "float32[5, 2, 3]:[6, 3, 1]");
  CHECK_EQ(einsum("i,j->ij", {{s}, {4}}), "float32[s, 4]:[4, 1]");
  CHECK_THROWS_AS(einsum("ij,jk", {{2, 4}, {5, 3}}), ShapeError);
}

TEST_CASE_FIXTURE(Einsum, "einsum guards a size of 1 only where it changes the layout") {
  CHECK_EQ(einsum("bik,jk->bji", {{1, 2, 4}, {3, 4}}), "float32[1, 3, 2]:[6, 2, 1]");
  CHECK_EQ(einsum("bik,jk->bji", {{b, 2, 4}, {3, 4}}), "float32[b, 3, 2]:[6, 1, 3] if b != 1");
}

TEST_CASE_FIXTURE(Einsum, "CPU autocast reaches einsum only through bmm") {
  const ModeScope scope({.cpuAutocast = DType::BFloat16});
  CHECK_EQ(einsum("ij,jk->ik", {{2, 4}, {4, 3}}), "bfloat16[2, 3]:[3, 1]");
  CHECK_EQ(einsum("ij,jk->ik", {{2, 1}, {1, 3}}), "float32[2, 3]:[3, 1]");
  CHECK_EQ(einsum("ij,jk,k->ik", {{2, 4}, {4, 3}, {3}}), "float32[2, 3]:[3, 1]");
}

TEST_CASE_FIXTURE(Einsum, "CUDA autocast casts every einsum") {
  const ModeScope scope({.cudaAutocast = DType::Float16});
  device = {DeviceType::Cuda};
  CHECK_EQ(einsum("i,j->ij", {{2}, {3}}), "float16[2, 3]:[3, 1]");
}

}  // namespace metatrace::test
