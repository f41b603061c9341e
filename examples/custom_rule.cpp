// Teaches the library an operator of your own.

#include "metatrace/graph/tracer.h"
#include "metatrace/ops/op_call.h"

using namespace metatrace;

static void bmm(OpCall& op) {
  const MetaTensor& a = op.tensor(0);
  const MetaTensor& b = op.tensor(1);
  op.require(a.rank() == 3 && b.rank() == 3, "both inputs must have 3 dimensions");
  const SymInt batch = op.requireEqual(a.size(0), b.size(0), "batch sizes");  // Proved, a guard, or an error.
  op.requireEqual(a.size(2), b.size(1), "inner sizes");
  op.returns(op.newContiguous({batch, a.size(1), b.size(2)}, a.dtype()));
}

int main() try {
  RuleTable rules = RuleTable::withBuiltins();
  rules.add("my.bmm.default", "(Tensor self, Tensor mat2) -> Tensor", bmm).out();

  Tracer tracer(rules);
  const SymInt n = tracer.env().newSymbol("n", {.min = 1});
  const Traced x = tracer.input("x", {2, n, 8});
  fmt::print("{}\n", tracer.call("my.bmm.default", {x, x}).tensor());  // => float32[2, n, 8]
  fmt::print("{}\n", tracer.env().guards()[0].condition);              // => n == 8
} catch (const std::exception& error) {
  std::fputs(error.what(), stderr);
  return 1;
}
