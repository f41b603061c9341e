#include "metatrace/graph/builder.h"
#include "metatrace/graph/propagate.h"
#include "metatrace/graph/rewriter.h"
#include "metatrace/graph/tracer.h"
#include "metatrace/graph/verifier.h"

#include <doctest/doctest.h>

using namespace metatrace;

namespace {

/// `y = sin(x)`, `z = cat([y, x, y])` and `w = cos(z)`, of which it returns `w` and `z`.
struct Chain {
  Chain() {
    builder.setRecord(x.value(), builder.addRecord(TensorRecord{{DType::Float32, {n}, {1}}, {}}));
    builder.recordLifetimes();
  }

  Arg call(std::string_view name, std::string_view op, const Arg& arg) {
    const Arg result = Arg::ofValue(builder.addValue(name));
    builder.addCall(op, {{{"", arg}}}, {&result, 1}, {{"module", "chain.py:1"}});
    return result;
  }

  std::shared_ptr<const Graph> finish() { return builder.finish({w, z}); }

  GraphBuilder builder;
  SymInt n = builder.env().newSymbol("n", {.min = 1}, 6);
  Arg x = Arg::ofValue(builder.addInput("x"));
  Arg y = call("y", "aten.sin.default", x);
  Arg z = call("z", "aten.cat.default", Arg::ofList(builder.arena().save({{y, x, y}})));
  Arg w = call("w", "aten.cos.default", z);
};

std::string orderOf(const Graph& graph) {
  std::string text;
  for (const NodeId id : graph.top().nodes) {
    const Node& node = graph.nodes[id];
    text += text.empty() ? "" : "; ";
    if (node.isCall()) text += node.name;
    if (node.kind == Node::Kind::Check) text += "check " + toString(node.condition());
    if (node.kind != Node::Kind::Drop) continue;
    text += "drop";
    forEachValue(node.args, [&](ValueId value) { (text += " ") += graph.values[value].name; });
  }
  return text;
}

std::string complaintOf(const std::function<void()>& attempt) {
  try {
    attempt();
  } catch (const InputError& error) {
    return error.what();
  }
  return "";
}

}  // namespace

TEST_CASE_FIXTURE(Chain, "a value knows its definition and its uses") {
  builder.drop(y.value());
  const auto graph = finish();
  auto usesOf = [&](const Arg& value) {
    std::string text;
    for (const Use& use : graph->usesOf(value.value()))
      text += std::string(use.node == kNoId ? "out" : graph->nodes[use.node].name) + std::to_string(use.position) + " ";
    return text;
  };
  CHECK(graph->values[x.value()].definition == kNoId);
  CHECK(std::string(graph->nodes[graph->values[z.value()].definition].op) == "aten.cat.default");
  CHECK(usesOf(x) == "y0 z0 ");
  CHECK(usesOf(y) == "z0 z0 ");
  CHECK(usesOf(z) == "w0 out1 ");
  CHECK(usesOf(w) == "out0 ");
}

TEST_CASE_FIXTURE(Chain, "drops and checks take their places among the calls") {
  builder.addCheck(n <= 9, {});
  builder.addCheck(n != 3, {}, 0);
  builder.drop(x.value(), 2);
  builder.drop(y.value(), 0);  // It is used later.
  builder.drop(z.value());     // It is an output.
  const auto graph = finish();
  CHECK(orderOf(*graph) == "check n != 3; y; z; drop x y; w; check n <= 9");
  CHECK(graph->top().calls.size() == 3);
  CHECK(graph->calls().size() == 3);
  CHECK_NOTHROW(verifyGraph(*graph));
}

TEST_CASE("a call has the phase and the stream that the tracer was given") {
  Tracer tracer;
  tracer.recordLifetimes();
  const Traced first = tracer.call("aten.sin.default", {tracer.input("x", {4})});
  tracer.setPhase(Phase::Backward);
  tracer.setStream(2);
  const Traced second = tracer.call("aten.cos.default", {first});
  tracer.drop(first);
  const auto graph = tracer.finish({second});
  std::string text;
  for (const NodeId id : graph->top().nodes)
    text += std::string(name(graph->nodes[id].phase)) + std::to_string(graph->nodes[id].stream) + " ";
  CHECK(text == "forward0 backward2 backward2 ");
}

TEST_CASE_FIXTURE(Chain, "the verifier says what is wrong") {
  builder.drop(y.value(), 2);
  builder.addCheck(n != 3, {});
  const auto whole = finish();
  ShapeEnv other;
  const SymInt foreign = other.newSymbol("m");
  // The top block is y, z, the drop of y, w and the check.
  const struct {
    std::function<void(Graph&)> damage;
    std::string expected;
  } cases[] = {
      {[](Graph& g) { std::swap(g.blocks[0].nodes[0], g.blocks[0].nodes[1]); }, "y is used, but not defined before"},
      {[](Graph& g) { std::swap(g.blocks[0].nodes[1], g.blocks[0].nodes[2]); }, "y is used after it is dropped"},
      {[](Graph& g) { g.blocks[0].nodes.push_back(0); }, "node 0 runs twice"},
      {[](Graph& g) { g.blocks[0].nodes.push_back(99); }, "node 99 is out of range"},
      {[](Graph& g) { g.blocks[0].calls.pop_back(); }, "the calls of block 0 are not those among its nodes"},
      {[](Graph& g) { g.values[2].name = "y"; }, "two values are named y"},
      {[](Graph& g) { g.values[2].definition = 0; }, "z does not say where it is defined"},
      {[](Graph& g) { g.values[2].record = 7; }, "record 7 is out of range"},
      {[](Graph& g) { g.nodes[1].args = g.nodes[1].args.first(1); }, "and their names differ in number"},
      {[](Graph& g) { g.nodes.back().cause = 3; }, "call 3 is out of range"},
      {[](Graph& g) { g.hasLifetimes = false; }, "the graph has no lifetimes"},
      {[](Graph& g) { g.inputs.clear(); }, "the inputs are not those of the top block"},
      {[](Graph& g) { g.outputRoles.resize(1); }, "the outputs and their roles differ in number"},
      {[&](Graph& g) { g.blocks[0].outputs.emplace_back(foreign); }, "environment"},
  };
  for (const auto& c : cases) {
    Graph graph = *whole;
    c.damage(graph);
    const std::string complaint = complaintOf([&] { verifyGraph(graph); });
    INFO(complaint, " should say: ", c.expected);
    CHECK(complaint.find(c.expected) != std::string::npos);
  }
}

TEST_CASE_FIXTURE(Chain, "a value lives as long as any that was forwarded to it") {
  builder.drop(x.value(), 2);
  builder.drop(y.value(), 3);
  const auto graph = finish();
  Rewriter rewriter(*graph);
  const auto rewritten =
      rewriter.run([&](NodeId id) { id == 0 ? rewriter.forward(y.value(), rewriter.map(x)) : rewriter.copy(id); });
  CHECK(orderOf(*rewritten) == "z; w; drop x");
  CHECK(toString(*propagate(rewritten)["w"].tensor()) == "float32[3*n]");
}

TEST_CASE_FIXTURE(Chain, "an origin follows its node, or says what the node was") {
  builder.addCheck(n != 3, {0, "of y"});
  builder.addCheck(n != 4, {2, "of w"});
  builder.addLayoutChoice({n != 1, {1, "of z"}});
  builder.env().setCurrentNode(2);
  builder.env().newUnbacked({.min = 0}, "a count", "count");
  const auto graph = finish();
  Rewriter rewriter(*graph);
  const auto rewritten =
      rewriter.run([&](NodeId id) { id == 0 ? rewriter.forward(y.value(), rewriter.map(x)) : rewriter.copy(id); });
  auto nameOf = [&](const Origin& origin) { return std::string(rewritten->nodes.at(origin.node).name); };
  const Inference inference = propagate(rewritten);
  const std::vector<Guard>& guards = inference.env.recordedGuards();
  REQUIRE(guards.size() == 2);
  CHECK(guards[0].origin.node == kNoId);
  CHECK(guards[0].origin.reason == "chain.py:1: aten.sin.default: of y");
  CHECK(nameOf(guards[1].origin) == "w");
  CHECK(nameOf(rewritten->layoutChoices.at(0).origin) == "z");
  CHECK(nameOf(rewritten->env.findSymbol("count")->origin) == "w");
}

TEST_CASE_FIXTURE(Chain, "a pass cannot remove a value that is used") {
  const auto graph = finish();
  Rewriter rewriter(*graph);
  auto skipFirst = [&](NodeId id) {
    if (id != 0) rewriter.copy(id);
  };
  CHECK(complaintOf([&] { rewriter.run(skipFirst); }) == "the value y is used, but was removed");
}
