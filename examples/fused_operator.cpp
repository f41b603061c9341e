// A fused kernel of your own, with its shape, FLOPs, scratch memory and autocast policy.

#include "metatrace/analysis/memory.h"
#include "metatrace/graph/tracer.h"
#include "metatrace/ops/op_call.h"

using namespace metatrace;

/// `relu(x @ up) @ down`.
static void mlp(OpCall& op) {
  const MetaTensor &x = op.tensor("x"), &up = op.tensor("up"), &down = op.tensor("down");
  op.require(x.rank() == 2 && up.rank() == 2 && down.rank() == 2, "the operands must be matrices");
  op.require(x.dtype() == up.dtype() && x.dtype() == down.dtype(), "dtypes differ");
  op.requireEqual(x.size(1), up.size(0), "input features");
  op.requireEqual(up.size(1), down.size(0), "hidden features");
  op.returns(op.newContiguous({x.size(0), down.size(1)}, x.dtype()));
}

static void addMlp(RuleTable& rules) {
  rules.add("my.mlp.default", "(Tensor x, Tensor up, Tensor down) -> Tensor", mlp)
      .cost(
          [](OpCall& op) { return 2 * op.tensor("x").size(0) * (op.tensor("up").numel() + op.tensor("down").numel()); })
      .scratch(
          [](OpCall& op) { return op.tensor("x").size(0) * op.tensor("up").size(1) * itemSize(op.result().dtype()); })
      .autocast(CastPolicy::Lower);
}

int main() try {
  RuleTable rules = RuleTable::withBuiltins();
  addMlp(rules);

  Tracer tracer(rules);
  const SymInt n = tracer.env().newSymbol("n", {.min = 1});
  const std::vector operands{tracer.input("x", {n, 8}), tracer.weight("up", {8, 32}), tracer.weight("down", {32, 8})};
  auto body = [&](const std::vector<Traced>& in) { return tracer.callAll("my.mlp.default", {in[0], in[1], in[2]}); };
  const Inference inference =
      propagate(tracer.finish(tracer.withAutocast(DeviceType::Cpu, DType::BFloat16, body, operands)));
  fmt::print("{}\n", countFlops(inference).total);  // => 1024*n
  // For each row the input, its cast, the scratch memory and the result. Then the weights and their casts.
  fmt::print("{}\n", estimateMemory(inference).peakBytes);  // => 128*n + 3072
} catch (const std::exception& error) {
  std::fputs(error.what(), stderr);
  return 1;
}
