#include "metatrace/frontends/model.h"
#include "metatrace/graph/builder.h"
#include "metatrace/graph/tracer.h"
#include "metatrace/ops/op_call.h"
#include "metatrace/serialize/saved_graph.h"
#include "serialize/graphs.h"
#include "support/seeds.h"

#include <doctest/doctest.h>

using namespace metatrace;
using namespace metatrace::test;

namespace {

using Values = std::vector<Traced>;

void checkRoundTrip(const GraphPointer& graph, const std::vector<Sizes>& allSizes) {
  const GraphPointer again = reloaded(graph);
  for (const Sizes& sizes : allSizes) {
    INFO("sizes ", sizes.empty() ? "" : sizes[0]);
    CHECK(everyReport(again, sizes) == everyReport(graph, sizes));
    CHECK(everyReport(reloaded(graph, sizes)) == everyReport(graph, sizes));
  }
}

std::string tensorOf(const Inference& inference, std::string_view name) { return toString(*inference[name].tensor()); }

RuleTable withPairs(std::string_view schema) {
  RuleTable rules = RuleTable::withBuiltins();
  rules.add("my.pairs.default", schema, [](OpCall& op) {
    const SymInt n = op.tensor(0).size(0);
    op.returns(op.newContiguous({floorDiv(n * (n - 1), 2)}, op.tensor(0).dtype()));
  });
  return rules;
}

/// Combines earlier formulas, so that their parts are made in no particular order.
SymInt randomFormula(Random& random, const std::vector<SymInt>& earlier) {
  auto any = [&] { return earlier[random.between(0, static_cast<int64_t>(earlier.size()) - 1)]; };
  const SymInt a = any();
  const SymInt b = any();
  switch (random.between(0, 7)) {
  case 0: return a * earlier[random.between(0, 2)];
  case 1: return floorDiv(a, random.between(2, 5));
  case 2: return mod(a, random.between(2, 5));
  case 3: return min(a, b);
  case 4: return select(a > b, b, a + 1);
  case 5: return floor(f32(toFloat(a) * 1.3));
  default: return a + b * random.between(-2, 2);
  }
}

}  // namespace

TEST_CASE("a graph with every field reports the same after saving") {
  const GraphPointer graph = graphWithEverything();
  checkRoundTrip(graph,
                 {{}, {"x=rows,_"}, {"x=1,4", "k=0"}, {"x=6,four"}, {"x=m,_", "k=m"}, {"x=5,4"}, {"x=2,4", "k=3"}});
  for (const char* module : {"head", "tail"})
    CHECK(everyReport(reloaded(graph), {}, module) == everyReport(graph, {}, module));
  CHECK(savedGraphText(*reloaded(graph)) == savedGraphText(*graph));
}

TEST_CASE("a .pt2 file reports the same after saving") {
  checkRoundTrip(loadModel("examples/tiny_transformer.pt2"),
                 {{}, {"tokens=batch,seq"}, {"tokens=1,_"}, {"tokens=3,7"}, {"tokens=n,n"}, {"tokens=1,5000"}});
}

TEST_CASE("a trace reports the same after saving") {
  Tracer tracer;
  const SymInt n = tracer.env().newSymbol("n", {.min = 1}, 6);
  const Traced x = tracer.input("x", {n, 4});
  const Traced w = tracer.weight("w", {2, 4});
  CHECK(tracer.env().decide(n < 100, "the frontend's own branch"));
  auto body = [&](const char* op) { return [&, op](const Values& in) { return Values{tracer.call(op, {in[0]})}; }; };
  auto linear = [&](const Values& in) { return Values{tracer.call("aten.linear.default", {in[0], in[1]})}; };
  const Traced positions = tracer.call("aten.nonzero.default", {x});
  const Traced total = tracer.call("aten.item.default", {tracer.call("aten.sum.default", {x})});
  const Values outputs{
      tracer.call("aten.zeros.default", {list({positions.size(0) + n})}),
      tracer.call("aten.mul.Scalar", {x, asFloat(total.scalar()) * 2.0}),
      tracer.cond(tracer.call("aten.any.default", {x}), body("aten.t.default"), body("aten.sin.default"), {x})[0],
      tracer.withAutocast(DeviceType::Cpu, DType::BFloat16, linear, {x, w})[0],
      tracer.withGradEnabled(true, linear, {x, w})[0],
      tracer.call("aten.view.default", {x, list({-1, 8})})};
  // It leaves a symbol that names a node which is not there.
  CHECK_THROWS_AS(tracer.call("aten._unique2.default", {x}), InputError);
  checkRoundTrip(tracer.finish(outputs), {{}, {"x=rows,4"}, {"x=2,4"}, {"x=3,4"}, {"x=100,4"}});
}

TEST_CASE("formulas keep their order of terms") {
  for (const uint64_t seed : seeds(150)) {
    CAPTURE(seed);
    Random random(seed);
    GraphBuilder builder;
    std::vector<SymInt> formulas;
    for (const char* name : {"a", "b", "c"}) {
      formulas.push_back(builder.env().newSymbol(name, {1, 50}));
      builder.setRecord(builder.addInput(name), builder.addRecord(SymScalar(formulas.back())));
    }
    while (formulas.size() < 16) {
      formulas.push_back(randomFormula(random, formulas));
      // Later formulas are simplified under the guard, which the reader's environment does not know.
      const SymBool guard = random.oneIn(2) ? formulas.back() >= formulas[0] : mod(formulas[1], 2) == 0;
      if (random.oneIn(8) && builder.env().tryRequire(guard)) builder.addCheck(guard, {});
    }
    const SymBool first = formulas[13] > formulas[12];
    const SymBool second = formulas[11] != formulas[random.between(0, 10)];
    const SymBool third = formulas[random.between(0, 9)] <= formulas[10];
    const std::vector<Arg> outputs{Arg(formulas[15]), Arg(formulas[14] + formulas[9]), Arg((third | second) & first),
                                   Arg(select(second & third, formulas[8], formulas[7]))};
    checkRoundTrip(builder.finish(outputs), {{}, {"b=3", "c=depth"}});
  }
}

TEST_CASE("a formula that doubles at each step makes a small file") {
  Tracer tracer;
  const SymInt n = tracer.env().newSymbol("n", {1, 1000});
  const Traced x = tracer.input("x", {n});
  SymInt size = n;
  for (int step = 0; step < 40; ++step) size = mod(size, 7 + step) + floorDiv(size, n);
  const GraphPointer graph = tracer.finish({tracer.call("aten.new_zeros.default", {x, list({size})})});
  CHECK(savedGraphText(*graph).size() < 20'000);
  checkRoundTrip(graph, {{}, {"x=13"}});
}

TEST_CASE("a node with the user's own rule") {
  const RuleTable rules = withPairs("(Tensor self, int unused=1) -> Tensor");
  Tracer tracer(rules);
  const Traced x = tracer.input("x", {tracer.env().newSymbol("n")});
  const GraphPointer graph = tracer.finish({tracer.call("aten.sin.default", {tracer.call("my.pairs.default", {x})})});
  const std::string text = savedGraphText(*graph);
  auto statusWith = [&](const RuleTable& table) {
    const Inference inference = inferAt(readSavedGraph(text, table), {"x=5"});
    CHECK(tensorOf(inference, "pairs") == "float32[10]");
    CHECK(tensorOf(inference, "sin") == "float32[10]");
    return inference["pairs"].status;
  };
  using Status = Inferred::Status;
  CHECK(statusWith(rules) == Status::Exact);
  CHECK(statusWith(RuleTable::builtin()) == Status::Recorded);
  CHECK(statusWith(withPairs("(Tensor self, bool added=False, int unused=1) -> Tensor")) == Status::Exact);
  CHECK(statusWith(withPairs("(Tensor self, int renamed=1) -> Tensor")) == Status::Recorded);
  CHECK(statusWith(withPairs("(Tensor self, str unused) -> Tensor")) == Status::Recorded);
  // Saving it again without the rule loses nothing.
  CHECK(everyReport(readSavedGraph(savedGraphText(*readSavedGraph(text)), rules)) == everyReport(graph));
}

TEST_CASE("a result that has neither a rule nor a record is unknown") {
  const Inference inference = inferAt(reloaded(graphWithEverything()), {"x=7,4"});
  CHECK(tensorOf(inference, "opaque") == "complex64[4, 4]");
  CHECK_FALSE(inference["unknown"].isKnown());
  CHECK(inference.whyUnknown(inference["unknown"]) == "there is no rule for my.opaque.default");
}

TEST_CASE("the sizes that were saved apply until others are given") {
  const GraphPointer graph = graphWithEverything();
  const GraphPointer saved = reloaded(graph, {"x=8,_"});
  CHECK(tensorOf(inferAt(saved), "x") == "float32[8, 4]");
  CHECK(tensorOf(inferAt(reloaded(saved)), "x") == "float32[8, 4]");
  CHECK(tensorOf(inferAt(reloaded(saved, {"x=rows,_"})), "x") == "float32[rows, 4]");
  CHECK(tensorOf(inferAt(saved, {"x=_,_"}), "x") == "float32[n, 4]");
  for (const Sizes& sizes : {Sizes{"x=3,4"}, Sizes{"k=2"}})
    CHECK(everyReport(saved, sizes) == everyReport(graph, sizes));
}
