#include "metatrace/graph/propagate.h"
#include "metatrace/graph/tracer.h"
#include "metatrace/ops/op_call.h"

#include <doctest/doctest.h>

#include <thread>

using namespace metatrace;

namespace {

using Values = std::vector<Traced>;

std::string guardsOf(const Inference& inference) {
  std::string text;
  for (const Guard& guard : inference.env.recordedGuards())
    text += (text.empty() ? "" : ", ") + toString(guard.condition);
  return text;
}

std::string outputOf(const Inference& inference, size_t index = 0) {
  return toString(*inference.values[inference.graph->top().outputs.at(index).value()].tensor());
}

Inference at(const std::shared_ptr<const Graph>& graph, std::string_view sizes) {
  return propagate(graph, {{parseInputSizes(sizes)}});
}

struct Trace {
  Tracer tracer;
  SymInt n = tracer.env().newSymbol("n", {.min = 1}, 6);
  Traced x = tracer.input("x", {n, 4});

  /// A body that applies one operator to its first operand.
  Tracer::Body body(const char* op, const std::vector<Operand>& rest = {}) {
    return [this, op, rest](const Values& operands) {
      std::vector<Operand> args{operands[0]};
      args.insert(args.end(), rest.begin(), rest.end());
      return Values{tracer.call(op, args)};
    };
  }
};

}  // namespace

TEST_CASE_FIXTURE(Trace, "a traced graph propagates again at other sizes") {
  const auto graph = tracer.finish({tracer.call("aten.view.default", {x, list({2 * n, -1})})});
  CHECK(outputOf(propagate(graph)) == "float32[2*n, 2]");
  CHECK(outputOf(at(graph, "x=rows,_")) == "float32[2*rows, 2]");
  CHECK(outputOf(at(graph, "x=1,4")) == "float32[2, 2]");
  CHECK_THROWS_WITH_AS(at(graph, "x=1,5"), "error: dimension 1 of x cannot be 5: the model fixes it at 4", ShapeError);
}

TEST_CASE_FIXTURE(Trace, "a guard keeps its node, and an error reads in full") {
  tracer.setLocation({.module = "block", .source = "model.py:88"});
  const auto graph = tracer.finish({tracer.call("aten.view.default", {x, list({-1, 8})})});
  const Inference inference = propagate(graph);
  CHECK(guardsOf(inference) == "n % 2 == 0");
  CHECK(graph->nodes.at(inference.env.recordedGuards().at(0).origin.node).location.source == "model.py:88");
  CHECK_THROWS_WITH_AS(
      at(graph, "x=3,4"),
      "model.py:88: error: aten.view.default (node view): the shape [-1, 8] does not hold 12 elements\n"
      "  self: float32[3, 4]    from x\n"
      "  note: in the module block",
      ShapeError);
}

TEST_CASE_FIXTURE(Trace, "a call that fails adds nothing") {
  CHECK_THROWS_AS(tracer.call("aten.transpose.int", {x, 0, 2}), ShapeError);
  CHECK_THROWS_AS(tracer.call("aten.transpose.int", {x, 0}), InputError);
  CHECK_THROWS_AS(tracer.call("my.op.default", {x}), Unsupported);
  CHECK_THROWS_AS(tracer.call("aten.split.Tensor", {x, 2}), InputError);
  const auto graph = tracer.finish({x});
  CHECK(graph->calls().empty());
  CHECK(guardsOf(propagate(graph)).empty());
}

TEST_CASE_FIXTURE(Trace, "what the frontend decides becomes a guard") {
  CHECK(tracer.env().decide(n > 4, "the frontend's own branch"));
  const auto graph = tracer.finish({x});
  CHECK(guardsOf(propagate(graph)) == "n >= 5");
  CHECK_THROWS_AS(at(graph, "x=4,4"), ShapeError);
}

TEST_CASE_FIXTURE(Trace, "a size that depends on data can be an argument") {
  const Traced positions = tracer.call("aten.nonzero.default", {x});
  const auto graph = tracer.finish({positions, tracer.call("aten.zeros.default", {list({positions.size(0) + 1})})});
  const Inference inference = at(graph, "x=5,4");
  CHECK(outputOf(inference, 0) == "int64[u0, 2]");
  CHECK(outputOf(inference, 1) == "float32[u0 + 1]");
  REQUIRE(inference.env.symbols().size() == 1);
  CHECK(inference.env.symbols()[0].range.max == 20);
}

TEST_CASE_FIXTURE(Trace, "writing to a mask, even through a view, gives it a new count") {
  const Traced mask = tracer.call("aten.gt.Scalar", {x, 0});
  auto count = [&] { return tracer.call("aten.nonzero.default", {mask}).size(0); };
  const SymInt before = count();
  CHECK(count().isSameAs(before));
  tracer.call("aten.zero_.default", {tracer.call("aten.select.int", {mask, 0, 0})});
  CHECK_FALSE(count().isSameAs(before));
}

TEST_CASE_FIXTURE(Trace, "a small tensor carries a size through item") {
  const Traced held = tracer.call("aten.full.default", {list({1}), n});
  CHECK(toString(tracer.call("aten.item.default", {tracer.call("aten.add.Tensor", {held, 3})}).scalar()) == "n + 3");
}

TEST_CASE_FIXTURE(Trace, "what a branch requires holds only there") {
  const auto graph = tracer.finish(
      tracer.cond(n > 4, body("aten.view.default", {list({-1, 8})}), body("aten.repeat.default", {list({1, 2})}), {x}));
  const Inference inference = propagate(graph);
  CHECK(outputOf(inference) == "float32[n // 2 if n >= 5 else n, 8]");
  CHECK(guardsOf(inference) == "n <= 4 or n % 2 == 0");
  CHECK(outputOf(at(graph, "x=3,4")) == "float32[3, 8]");
  CHECK(outputOf(at(graph, "x=6,4")) == "float32[3, 8]");
  CHECK_THROWS_AS(at(graph, "x=7,4"), ShapeError);
}

TEST_CASE_FIXTURE(Trace, "a branch that data picks") {
  const Traced predicate = tracer.call("aten.any.default", {x});
  const auto graph = tracer.finish(
      tracer.cond(predicate, body("aten.reshape.default", {list({-1, 8})}), body("aten.sin.default"), {x}));
  const Inference both = at(graph, "x=6,4");
  CHECK(outputOf(both) == "float32[u1, u2]");
  CHECK(both.env.findSymbol("u1")->range.min == 3);
  CHECK(both.env.findSymbol("u1")->range.max == 6);

  const Inference one = at(graph, "x=3,4");  // 12 elements make no rows of 8, so the data must pick the other branch.
  CHECK(outputOf(one) == "float32[3, 4]");
  CHECK(guardsOf(one) == "u0 != 1");
}

TEST_CASE_FIXTURE(Trace, "a subgraph may use only its operands") {
  auto captures = [&](const Values&) { return Values{tracer.call("aten.sin.default", {x})}; };
  CHECK_THROWS_AS(tracer.withGradEnabled(true, captures, {}), InputError);
  CHECK(outputOf(propagate(tracer.finish({x}))) == "float32[n, 4]");
}

TEST_CASE_FIXTURE(Trace, "regions set grad mode and autocast") {
  const Values operands{x, tracer.weight("w", {2, 4})};
  auto linear = [&](const Values& in) { return Values{tracer.call("aten.linear.default", {in[0], in[1]})}; };
  const auto graph = tracer.finish({linear(operands)[0], tracer.withGradEnabled(true, linear, operands)[0],
                                    tracer.withAutocast(DeviceType::Cpu, DType::BFloat16, linear, operands)[0]});
  const Inference inference = propagate(graph);
  CHECK_FALSE(inference["linear"].tensor()->requiresGrad());
  CHECK(inference["wrap_with_set_grad_enabled"].tensor()->requiresGrad());
  CHECK(outputOf(inference, 2) == "bfloat16[n, 2]");
}

TEST_CASE("a rule of the user's own") {
  RuleTable rules = RuleTable::withBuiltins();
  rules.add("my.pairs.default", "(Tensor self) -> Tensor", [](OpCall& op) {
    const SymInt n = op.tensor(0).size(0);
    op.returns(op.newContiguous({floorDiv(n * (n - 1), 2)}, op.tensor(0).dtype()));
  });
  Tracer tracer(rules);
  const Traced x = tracer.input("x", {tracer.env().newSymbol("n")});
  CHECK(outputOf(at(tracer.finish({tracer.call("my.pairs.default", {x})}), "x=5")) == "float32[10]");
}

TEST_CASE_FIXTURE(Trace, "threads propagate one graph at different sizes") {
  const auto graph = tracer.finish({tracer.call("aten.view.default", {x, list({n * 4})})});
  std::vector<std::string> answers(4);
  {
    std::vector<std::jthread> threads(answers.size());
    for (size_t i = 0; i < answers.size(); ++i)
      threads[i] = std::jthread([&, i] { answers[i] = outputOf(at(graph, "x=" + std::to_string(i + 1) + ",4")); });
  }
  CHECK(answers == std::vector<std::string>{"float32[4]", "float32[8]", "float32[12]", "float32[16]"});
}

TEST_CASE("a module path matches by whole parts") {
  CHECK(isInModule("model.layers.1.mlp", "layers.1"));
  CHECK(isInModule("model.layers.1", "model.layers.1"));
  CHECK_FALSE(isInModule("model.layers.10.mlp", "layers.1"));
  CHECK_FALSE(isInModule("model.sublayers.1", "layers.1"));
}

TEST_CASE_FIXTURE(Trace, "a preview keeps its guards and adds no node") {
  const Traced product = tracer.preview("aten.mm.default", {x, x}).at(0);
  CHECK(toString(tracer.preview("aten.sum.default", {product}).at(0).tensor()) == "float32[]");
  CHECK_THROWS_AS(tracer.call("aten.relu.default", {product}), InputError);
  const auto graph = tracer.finish({x});
  CHECK(graph->calls().empty());
  CHECK_NOTHROW(at(graph, "x=4,4"));
  CHECK_THROWS_AS(at(graph, "x=5,4"), ShapeError);
}

TEST_CASE_FIXTURE(Trace, "a call without a rule follows its record to other sizes") {
  const Record record = TensorRecord{MetaTensor::contiguous(tracer.env(), {2 * n}, DType::Int32).meta(), {}};
  const Traced result = tracer.callUninferred("my.opaque.default", {x}, {&record, 1}).at(0);
  const Inference inference = at(tracer.finish({result}), "x=7,4");
  CHECK(outputOf(inference) == "int32[14]");
  CHECK(inference.values[result.id()].status == Inferred::Status::Recorded);
}

TEST_CASE_FIXTURE(Trace, "an integer input is a size, and may be returned") {
  const Traced k = tracer.integerInput("k", tracer.env().newSymbol("k", {.min = 1}, 2));
  const auto graph = tracer.finishWith({tracer.call("aten.repeat.default", {x, list({1, k})}), std::nullopt, k});
  CHECK(outputOf(at(graph, "k=3")) == "float32[n, 12]");
  CHECK(graph->top().outputs.size() == 3);
}

TEST_CASE_FIXTURE(Trace, "inputs with one storage number alias") {
  const TensorRecord record{MetaTensor::contiguous(tracer.env(), {3}, DType::Float32).meta(), {}};
  for (const char* name : {"a", "b"}) tracer.input(name, record, {.storage = 0, .storageBytes = 12});
  tracer.input("c", record, {.storage = 1, .storageBytes = 12});
  const Inference inference = propagate(tracer.finish({x}));
  CHECK(inference["a"].tensor()->storage() == inference["b"].tensor()->storage());
  CHECK(inference["a"].tensor()->storage() != inference["c"].tensor()->storage());
}

TEST_CASE_FIXTURE(Trace, "a layout choice is no guard") {
  tracer.chooseLayout(n != 1, "how the frontend splits it");
  const auto graph = tracer.finish({x});
  CHECK(guardsOf(propagate(graph)).empty());
  CHECK(outputOf(at(graph, "x=1,4")) == "float32[1, 4]");
  CHECK(toString(graph->layoutChoices.at(0).condition) == toString(n != 1));
}

TEST_CASE_FIXTURE(Trace, "a value dies where the frontend drops it") {
  tracer.recordLifetimes();
  const Traced sine = tracer.call("aten.sin.default", {x});
  const Traced result = tracer.call("aten.exp.default", {tracer.call("aten.cos.default", {sine})});
  tracer.drop(sine);
  const auto graph = tracer.finish({result});
  CHECK(graph->hasLifetimes);
  CHECK(callsBeforeDrops(*graph)[sine.id()] == 3);
  CHECK(callsBeforeDrops(*graph)[result.id()] == kNoId);
}
