#include "metatrace/graph/builder.h"
#include "metatrace/graph/propagate.h"
#include "metatrace/graph/tracer.h"
#include "metatrace/ops/op_call.h"
#include "metatrace/ops/region_call.h"

#include <doctest/doctest.h>

using namespace metatrace;

namespace {

/// A graph of `x: float32[n, 4]`, whose one node takes a subgraph that multiplies its operand by its transpose.
struct RegionGraph {
  Inference infer(std::string_view op, std::string_view sizes = "x=n,4") {
    GraphBuilder builder(rules);
    const Dims shape{builder.env().newSymbol("n", {.min = 1}, 6), 4};
    const ValueId x = builder.addInput("x");
    builder.setRecord(x, builder.addRecord(TensorRecord{{DType::Float32, shape, contiguousStrides(shape)}, {}}));

    body = builder.beginBlock();
    const Arg operand = Arg::ofValue(builder.addInput("operand"));
    const Arg product = Arg::ofValue(builder.addValue("product"));
    const NamedArg factors[] = {{{}, operand}, {{}, operand}};
    builder.addCall("aten.linear.default", factors, {&product, 1});
    builder.endBlock({product});

    const Arg y = Arg::ofValue(builder.addValue("y"));
    const NamedArg args[] = {{{}, Arg::ofGraph(body)}, {{}, Arg::ofValue(x)}};
    builder.addCall(op, args, {&y, 1});
    return propagate(builder.finish({y}), {{parseInputSizes(sizes)}});
  }

  RuleTable rules = RuleTable::withBuiltins();
  BlockId body = kNoId;
};

/// Runs its body once for each row of its operand, if `isCounted`.
Region loopOverRows(bool isCounted) {
  return {Region::Kind::Loop, [isCounted](RegionCall& call) {
            const SymInt rows = call.known(call.arg("x")).tensor().size(0);
            const Inferred x = call.operand(call.arg("x"));
            std::vector<Inferred> results = call.runBlock(call.arg("body").graph(), {&x, 1});
            if (isCounted) call.noteCount(call.arg("body").graph(), rows);
            return results;
          }};
}

}  // namespace

TEST_CASE_FIXTURE(RegionGraph, "a user's region runs its body once, under the modes that it sets") {
  auto inHalfPrecision = [](std::span<const Arg>, Modes& modes) { modes.cpuAutocast = DType::BFloat16; };
  rules.add("demo.half", "(Any body, Any[] args) -> Any[]")
      .region({.kind = Region::Kind::Once, .isVariadic = true, .setModes = inHalfPrecision});
  const Inference inference = infer("demo.half");
  CHECK(toString(*inference["y"].tensor()) == "bfloat16[n, n]");
  const BlockRun& run = inference.blocks.at(body);
  CHECK(run.hasRun);
  CHECK((run.modes.cpuAutocast == DType::BFloat16));
  CHECK(toString(run.total(inference.env, 7).value().amount) == "7");
}

TEST_CASE_FIXTURE(RegionGraph, "a user's loop has the count that it notes, and no other") {
  rules.add("demo.counted", "(Any body, Tensor x) -> Any[]").region(loopOverRows(true));
  rules.add("demo.uncounted", "(Any body, Tensor x) -> Any[]").region(loopOverRows(false));
  const Inference counted = infer("demo.counted");
  CHECK(toString(*counted["y"].tensor()) == "float32[n, n]");
  CHECK(toString(counted.blocks.at(body).total(counted.env, 7).value().amount) == "7*n");
  const Inference fixed = infer("demo.counted", "x=3,4");
  CHECK(toString(fixed.blocks.at(body).count.value()) == "3");
  const Inference uncounted = infer("demo.uncounted");
  CHECK(uncounted.blocks.at(body).hasRun);
  CHECK(!uncounted.blocks.at(body).total(uncounted.env, 7));
}

TEST_CASE_FIXTURE(RegionGraph, "a region must fit its schema, and needs a graph") {
  const auto nothing = [](RegionCall&) { return std::vector<Inferred>(); };
  CHECK_THROWS_AS(rules.add("demo.a", "(Any body, Tensor x) -> Any[]").region({Region::Kind::Once}), InputError);
  CHECK_THROWS_AS(rules.add("demo.b", "(Any body, Any[] xs) -> Any[]").region({Region::Kind::Loop}), InputError);
  CHECK_THROWS_AS(rules.add("demo.c", "() -> Any[]").region({Region::Kind::Call, nothing}), InputError);
  CHECK_THROWS_AS(rules.add("demo.d", "() -> Any[]").region({Region::Kind::Loop, nothing, 0, 1, true}), InputError);
  ShapeEnv env;
  std::vector<Result> results;
  const std::vector<Arg> args(4);
  CHECK_THROWS_AS(applyRule(*rules.find("higher_order.cond"), env, args, results), Unsupported);
}

TEST_CASE("each branch records when it runs") {
  Tracer tracer;
  const SymInt n = tracer.env().newSymbol("n", {.min = 1}, 6);
  const Tracer::Body body = [&](const std::vector<Traced>& xs) {
    return std::vector{tracer.call("aten.relu.default", {xs[0]})};
  };
  const auto graph = tracer.finish(tracer.cond(n > 4, body, body, {tracer.input("x", {n})}));
  const std::span<const Arg> args = graph->nodes[graph->top().calls.at(0)].args;

  const Inference open = propagate(graph);
  CHECK(toString(open.blocks.at(args[1].graph()).condition) == "n >= 5");
  CHECK(toString(open.blocks.at(args[2].graph()).condition) == "n <= 4");
  const Inference small = propagate(graph, {{parseInputSizes("x=2")}});
  CHECK(!small.blocks.at(args[1].graph()).hasRun);
  const BlockRun& taken = small.blocks.at(args[2].graph());
  CHECK((taken.hasRun && taken.condition.isTrue() && !taken.isUpperBound));
}
