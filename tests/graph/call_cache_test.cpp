// Propagation replays a call that it has seen. Each case repeats one where a replay must not be a plain copy.

#include "metatrace/graph/propagate.h"
#include "metatrace/graph/tracer.h"
#include "metatrace/ops/op_call.h"

#include <doctest/doctest.h>

using namespace metatrace;

namespace {

/// Only a graph of hundreds of nodes has its calls replayed.
Traced afterManyNodes(Tracer& tracer, const Traced& x) {
  for (int i = 0; i < 1000; ++i) tracer.call("aten.neg.default", {x});
  return x;
}

struct Repeats {
  Tracer tracer;
  SymInt n = tracer.env().newSymbol("n", {.min = 1}, 6);
  Traced a = tracer.input("a", {n, 4});
  Traced b = afterManyNodes(tracer, tracer.input("b", {n, 4}));
  /// That of the formulas which `inferred` returns.
  ShapeEnv env;

  /// The outputs, as `propagate` finds them.
  std::vector<Inferred> inferred(const std::vector<Traced>& outputs) {
    const Inference inference = propagate(tracer.finish(outputs));
    env = inference.env;
    std::vector<Inferred> values;
    for (const Arg& output : inference.graph->top().outputs) values.push_back(inference.values[output.value()]);
    return values;
  }
  Traced call(const char* op, const std::vector<Operand>& args) { return tracer.call(op, args); }
};

}  // namespace

TEST_CASE_FIXTURE(Repeats, "a repeat has its own storage, or that of its own operand") {
  const auto out = inferred({a, b, call("aten.sin.default", {a}), call("aten.sin.default", {b}),
                             call("aten.t.default", {a}), call("aten.t.default", {b}),
                             call("aten.contiguous.default", {a}), call("aten.contiguous.default", {b})});
  CHECK(out[2].storage() != out[3].storage());
  CHECK(out[3].storage() != out[1].storage());
  CHECK(out[5].storage() == out[1].storage());
  CHECK(out[5].tensor()->base().isSameAs(*out[1].tensor()));
  CHECK(out[7].tensor()->isSameAs(*out[1].tensor()));
}

TEST_CASE_FIXTURE(Repeats, "a repeated view of a view has the first one's base") {
  auto twice = [&](const Traced& x) { return call("aten.t.default", {call("aten.t.default", {x})}); };
  const auto out = inferred({b, twice(a), twice(b)});
  CHECK(out[2].tensor()->base().isSameAs(*out[0].tensor()));
}

TEST_CASE_FIXTURE(Repeats, "a repeat does not inherit what later happened to the first result") {
  const Traced first = call("aten.sin.default", {a});
  call("aten.resize_.default", {first, list({2 * n, 4})});
  const auto out = inferred({call("aten.sin.default", {b})});
  CHECK(toString(out[0].storage()->nbytes()) == "16*n");
  CHECK(out[0].storage()->version() == 0);
}

TEST_CASE_FIXTURE(Repeats, "a repeat sees a change in place") {
  call("aten.sin.default", {a});
  call("aten.unsqueeze_.default", {a, 0});
  call("aten.unsqueeze_.default", {b, 0});
  CHECK(toString(*inferred({call("aten.sin.default", {b})})[0].tensor()) == "float32[1, n, 4]");
}

TEST_CASE_FIXTURE(Repeats, "like tensors have unlike data") {
  auto count = [&](const Traced& x) { return call("aten.nonzero.default", {x}); };
  const auto out = inferred({count(a), count(b), count(a)});
  CHECK(!out[0].tensor()->size(0).isSameAs(out[1].tensor()->size(0)));
  CHECK(out[0].tensor()->size(0).isSameAs(out[2].tensor()->size(0)));
}

TEST_CASE_FIXTURE(Repeats, "like tensors keep their own elements") {
  auto item = [&](SymInt value) { return call("aten.item.default", {call("aten.full.default", {list({1}), value})}); };
  const auto out = inferred({item(n), item(n + 1), item(n)});
  CHECK(toString(std::get<SymInt>(out[1].result)) == "n + 1");
  CHECK(toString(std::get<SymInt>(out[2].result)) == "n");
}

TEST_CASE_FIXTURE(Repeats, "a repeat tells operands that are one storage from operands that are two") {
  auto second = [&](const Traced& x, const Traced& y) {
    return tracer.callAll("aten.broadcast_tensors.default", {list({x, y})})[1];
  };
  const auto out = inferred({a, b, second(a, a), second(a, b), second(b, b), second(b, a)});
  for (size_t i = 2; i < out.size(); ++i) CHECK(out[i].storage() == out[i == 3 || i == 4 ? 1 : 0].storage());
}

TEST_CASE_FIXTURE(Repeats, "a repeat follows the grad mode") {
  const Traced w = tracer.weight("w", {4});
  const Traced without = call("aten.sin.default", {w});
  tracer.setGradEnabled(true);
  const auto out = inferred({without, call("aten.sin.default", {w})});
  CHECK(!out[0].tensor()->requiresGrad());
  CHECK(out[1].tensor()->requiresGrad());
}

TEST_CASE_FIXTURE(Repeats, "what one branch required is required again in the other") {
  const Tracer::Body halve = [&](const std::vector<Traced>& operands) {
    call("aten.view.default", {operands[0], list({-1, 8})});
    return std::vector{call("aten.view.default", {operands[0], list({-1, 8})})};
  };
  const auto graph = tracer.finish(tracer.cond(n > 4, halve, halve, {a}));
  const Inference inference = propagate(graph);
  CHECK(inference.env.recordedGuards().size() == 2);
}

TEST_CASE("a rule that is not built in runs for every node") {
  int calls = 0;
  RuleTable rules = RuleTable::withBuiltins();
  rules.add("aten.count.default", "(Tensor self) -> int", [&](OpCall& op) { op.returns(SymInt(++calls)); });
  Tracer tracer(rules);
  const Traced x = afterManyNodes(tracer, tracer.input("x", {3}));
  const auto graph = tracer.finish({tracer.call("aten.count.default", {x}), tracer.call("aten.count.default", {x})});
  calls = 0;
  propagate(graph);
  CHECK(calls == 2);
}
