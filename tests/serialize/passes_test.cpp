// The passes, with the saved graphs of what they make.

#include "metatrace/frontends/model.h"
#include "metatrace/graph/passes.h"
#include "metatrace/graph/rewriter.h"
#include "metatrace/graph/tracer.h"
#include "metatrace/graph/verifier.h"
#include "metatrace/serialize/saved_graph.h"
#include "metatrace/tensor/format.h"
#include "serialize/graphs.h"
#include "support/seeds.h"

#include <doctest/doctest.h>

#include <algorithm>
#include <map>
#include <regex>
#include <set>

using namespace metatrace;
using namespace metatrace::test;

namespace {

using Tensors = std::vector<Traced>;

std::string callsOf(const Graph& graph) {
  std::string text;
  for (const Node& node : graph.calls()) (text += text.empty() ? "" : " ") += node.name;
  return text;
}

/// What must not change, by the source line of each call. A symbol from data is named by the line that makes it, and a
/// storage by the first input or output on it.
class Observation {
public:
  Observation(const GraphPointer& graph, const Sizes& sizes) {
    try {
      observe(inferAt(graph, sizes));
    } catch (const ShapeError& error) {
      const std::string message = error.what();
      whole = "fails at " + message.substr(0, message.find(':'));
    }
  }

  /// The guards, the inputs and the outputs.
  std::string whole;
  std::map<std::string, std::string> byLine;

private:
  void observe(const Inference& inference) {
    const Graph& graph = *inference.graph;
    auto lineOf = [&](const Origin& origin) {
      return origin.node == kNoId ? "" : graph.nodes[origin.node].location.source;
    };
    static const std::regex data(R"(\bu[0-9]+\b)");
    auto withDataNamed = [&](const std::string& text) {
      std::string result;
      auto rest = text.begin();
      for (std::smatch match; text.find('u') != std::string::npos && std::regex_search(rest, text.end(), match, data);
           rest = match[0].second)
        result += fmt::format("{}<{}>", match.prefix().str(), lineOf(inference.env.findSymbol(match.str())->origin));
      return result + std::string(rest, text.end());
    };
    std::map<const Storage*, size_t> storages;
    auto describe = [&](ValueId id, bool namesStorage) {
      const Inferred& value = inference.values[id];
      const MetaTensor* t = value.tensor();
      if (!t) return value.scalar() ? withDataNamed(toString(*value.scalar())) : "unknown";
      if (namesStorage) storages.try_emplace(value.storage(), storages.size());
      const auto storage = storages.find(value.storage());
      return withDataNamed(fmt::format("{} {} +{} grad {} on {}", *t, t->strides(), t->offset(), t->requiresGrad(),
                                       storage == storages.end() ? "its own" : std::to_string(storage->second)));
    };
    for (const std::vector<Guard>& guards : {inference.env.guards(), inference.layoutGuards()})
      for (const Guard& guard : guards)
        whole += fmt::format("{} from {}: {}\n", withDataNamed(toString(guard.condition)), lineOf(guard.origin),
                             std::regex_replace(guard.origin.reason, data, "u"));
    for (const ValueId input : graph.top().inputs) {
      whole += describe(input, true);
      if (const Storage* storage = inference.values[input].storage())
        whole += fmt::format(" v{}\n", storage->version());
    }
    forEachValue(graph.top().outputs, [&](ValueId output) { whole += describe(output, true) + "\n"; });
    for (const Node& node : graph.calls()) {
      if (node.isRegion()) continue;
      std::string& text = byLine[std::string(node.location.source)];
      text += fmt::format("{} in {} {} {}: ", node.op, node.location.module, name(node.phase), node.stream);
      forEachValue(node.outputs, [&](ValueId output) { text += describe(output, false) + "; "; });
    }
  }
};

/// Traces a random program in which each call has a line of its own. Most of its calls are dead.
class RandomProgram {
public:
  explicit RandomProgram(uint64_t seed) : random_(seed) {
    const SymInt n = tracer_.env().newSymbol("n", {1, 64}, 6);
    const SymInt m = tracer_.env().newSymbol("m", {1, 64}, 4);
    Tensors values{tracer_.input("x", {n, m}), tracer_.input("y", {m, 4}), tracer_.weight("w", {4, 4})};
    if (random_.oneIn(2)) tracer_.recordLifetimes();
    extend(values, 14, 0);
    const Traced other = any(values);
    graph = tracer_.finish({values.back(), other});
  }

  GraphPointer graph;
  /// The lines of the calls that do more than return a result.
  std::set<std::string> effects;

private:
  Traced any(const Tensors& values) { return values[random_.between(0, std::ssize(values) - 1)]; }

  std::string nextLine() {
    std::string line = fmt::format("line{}", ++lines_);
    tracer_.setLocation({random_.pick({"", "a", "a.b"}), line});
    return line;
  }

  void extend(Tensors& values, int64_t count, int depth) {
    for (; count > 0; --count) {
      if (depth == 0) {
        tracer_.setGradEnabled(random_.oneIn(2));
        tracer_.setPhase(random_.pick({Phase::Forward, Phase::Backward}));
        tracer_.setStream(random_.between(0, 1));
        tracer_.drop(any(values));
      }
      const std::set<std::string> earlier = effects;
      try {
        for (const Traced& result : depth < 2 && random_.oneIn(4) ? region(values, depth) : call(values))
          values.push_back(result);
      } catch (const Error&) {
        effects = earlier;  // The operands did not fit, and the graph is as it was.
      }
    }
  }

  Tensors region(const Tensors& values, int depth) {
    const Tensors operands{any(values), any(values)};
    const int64_t kind = random_.between(0, 3);
    const Tracer::Body body = [&](Tensors inner) {
      extend(inner, random_.between(0, 3), depth + 1);
      nextLine();
      if (kind == 0) return Tensors{tracer_.call("aten.sum.default", {inner.back(), DType::Float32})};
      return Tensors{inner.back(), any(inner)};
    };
    if (kind == 0) return tracer_.cond(tracer_.env().findSymbol("n")->value > 4, body, body, operands);
    if (kind == 1) return tracer_.withGradEnabled(random_.oneIn(2), body, operands);
    return tracer_.withAutocast(DeviceType::Cpu, random_.pick({DType::BFloat16, DType::Float16}), body, operands);
  }

  Tensors call(const Tensors& values) {
    const Traced a = any(values);
    const Traced b = any(values);
    const std::string line = nextLine();
    auto effect = [&](const char* op, const std::vector<Operand>& args) {
      const Traced result = tracer_.call(op, args);
      effects.insert(line);
      return Tensors{result};
    };
    switch (random_.between(0, 11)) {
    case 0: return effect("aten.mul_.Scalar", {a, 2});
    case 1: return effect("aten.rand_like.default", {a});
    case 2: return effect("aten.t_.default", {a});
    case 3: return {tracer_.call("aten.nonzero.default", {a})};
    case 4: return {tracer_.call("aten.add.Tensor", {a, b})};
    case 5:
    case 6: return {tracer_.call("aten.mm.default", {a, b})};
    case 7: return {tracer_.call("aten.reshape.default", {a, list({-1, 2})})};
    case 8: return {tracer_.call("aten.new_zeros.default", {a, list({b.size(0), 4})})};
    case 9: return {tracer_.call("aten.t.default", {a})};
    default: return {tracer_.call("aten.sin.default", {a})};
    }
  }

  Random random_;
  Tracer tracer_;
  int lines_ = 0;
};

/// As a `.pt2` file has it: only its operators refuse sizes.
GraphPointer withoutItsChecks(const Graph& graph) {
  Rewriter rewriter(graph);
  return rewriter.run([&](NodeId id) {
    if (graph.nodes[id].isCall()) rewriter.copy(id);
  });
}

void checkSameAfter(const GraphPointer& graph, const GraphPointer& rewritten, const std::vector<Sizes>& allSizes) {
  for (const Sizes& sizes : allSizes) {
    INFO("sizes ", sizes.empty() ? "" : sizes[0]);
    const Observation before(graph, sizes);
    const Observation after(rewritten, sizes);
    REQUIRE(after.whole == before.whole);
    for (const auto& [line, text] : after.byLine) REQUIRE(text == before.byLine.at(line));
  }
  REQUIRE(everyReport(reloaded(rewritten)) == everyReport(rewritten));
}

struct Program {
  Tracer tracer;
  SymInt n = tracer.env().newSymbol("n", {.min = 1}, 6);
  Traced x = tracer.input("x", {n, 4});

  Traced call(const char* op, const std::vector<Operand>& args) { return tracer.call(std::string("aten.") + op, args); }
  Tracer::Body sine() {
    return [this](const Tensors& in) { return Tensors{call("cos.default", {call("sin.default", {in[0]})})}; };
  }
};

}  // namespace

TEST_CASE("the passes keep every surviving value, guard and source line") {
  size_t removed = 0;
  size_t inlined = 0;
  for (const uint64_t seed : seeds(40)) {
    CAPTURE(seed);
    const RandomProgram program(seed);
    verifyGraph(*program.graph);
    const GraphPointer graph = seed % 2 == 0 ? program.graph : withoutItsChecks(*program.graph);
    const GraphPointer flat = inlineRegions(*graph);
    const GraphPointer pruned = removeDeadNodes(*graph);
    const GraphPointer both = removeDeadNodes(*flat);
    for (const GraphPointer& rewritten : {flat, pruned, both}) {
      checkSameAfter(graph, rewritten, {{}, {"x=6,4"}, {"x=rows,4"}});
      std::set<std::string> missing = program.effects;
      for (const Node& node : rewritten->calls()) missing.erase(std::string(node.location.source));
      REQUIRE(missing.empty());
    }
    REQUIRE(Observation(flat, {}).byLine.size() >= Observation(withoutItsChecks(*graph), {}).byLine.size());
    auto isInPlace = [](const Node& node) { return node.op == "aten.t_.default"; };
    if (std::ranges::none_of(graph->calls(), isInPlace))
      for (const NodeId id : flat->top().calls) REQUIRE(flat->nodes[id].regionKind() != Region::Kind::Once);
    REQUIRE(callsOf(*inlineRegions(*flat)) == callsOf(*flat));
    REQUIRE(callsOf(*removeDeadNodes(*pruned)) == callsOf(*pruned));
    inlined += graph->callCount - flat->callCount;
    removed += flat->callCount - both->callCount;
  }
  if (seeds(40).size() > 1) CHECK(std::min(removed, inlined) > 40);
}

TEST_CASE("a plain copy reports the same") {
  for (const GraphPointer& graph : {loadModel("examples/tiny_transformer.pt2"), loadModel("tests/eager/older/2.6.pt2"),
                                    loadModel("tests/serialize/version-3.json")}) {
    verifyGraph(*graph);
    Rewriter rewriter(*graph);
    const GraphPointer copy = rewriter.run([&](NodeId id) { rewriter.copy(id); });
    CHECK(everyReport(copy) == everyReport(graph));
  }
}

TEST_CASE("the passes keep every field of a graph") {
  GraphPointer graph = reloaded(graphWithEverything(), {"x=rows,_"});
  const GraphPointer rewritten = removeDeadNodes(*inlineRegions(*graph));
  const Observation before(graph, {});
  graph.reset();
  CHECK(Observation(rewritten, {}).whole == before.whole);
  CHECK(Observation(reloaded(rewritten), {}).whole == before.whole);
  CHECK(callsOf(*rewritten) == "linear item nonzero zeros result result chosen region the_opaque_node");
  CHECK(rewritten->warnings == std::vector<std::string>{"a hook was skipped"});
  CHECK(std::string(rewritten->outputRoles.at(2).target) == "embed.weight");
  CHECK(rewritten->dataBindings.size() == 2);
  CHECK(callsBeforeDrops(*rewritten)[rewritten->findValue("linear").value()] == 2);
}

TEST_CASE_FIXTURE(Program, "an inlined call has its region's modes") {
  const Traced w = tracer.weight("w", {4, 4});
  auto product = [&](const Tensors& in) { return Tensors{call("mm.default", {in[0], in[1]})}; };
  auto inner = [&](const Tensors& in) { return Tensors{product(in)[0], tracer.withGradEnabled(true, product, in)[0]}; };
  Tensors outputs = tracer.withAutocast(DeviceType::Cpu, DType::BFloat16, inner, {x, w});
  outputs.push_back(product({x, w})[0]);
  const GraphPointer flat = reloaded(inlineRegions(*tracer.finish(outputs)));
  CHECK(flat->blocks.size() == 1);
  const Inference inference = propagate(flat);
  std::string text;
  forEachValue(flat->top().outputs, [&](ValueId output) {
    const MetaTensor& tensor = *inference.values[output].tensor();
    text += fmt::format("{} {}; ", tensor.dtype(), tensor.requiresGrad());
  });
  CHECK(text == "bfloat16 false; bfloat16 true; float32 false; ");
}

TEST_CASE("an inlined value gives way to the names around it") {
  GraphBuilder builder;
  auto call = [&](const char* result, const char* op, const std::vector<NamedArg>& args) {
    const Arg value = Arg::ofValue(builder.addValue(result));
    builder.addCall(op, args, {&value, 1});
    return value;
  };
  auto region = [&](const char* result, const Arg& operand) {
    const BlockId body = builder.beginBlock();
    const Arg sine = call("a", "aten.sin.default", {{"", Arg::ofValue(builder.addInput("x"))}});
    builder.endBlock({call("b", "aten.cos.default", {{"", sine}})});
    return call(result, "higher_order.invoke_subgraph", {{"", Arg::ofGraph(body)}, {"", Arg()}, {"", operand}});
  };
  const Arg first = region("first", Arg::ofValue(builder.addInput("x")));
  const Arg second = region("a_1", first);
  CHECK(callsOf(*inlineRegions(*builder.finish({call("a", "aten.neg.default", {{"", second}})}))) ==
        "a_2 first a_3 a_1 a");
}

TEST_CASE("two calls of one subgraph do not share a size that only its records give") {
  GraphBuilder builder;
  auto counted = [&](const char* name, SymInt size) {
    const ValueId value = builder.addValue(name);
    builder.setRecord(value, builder.addRecord(TensorRecord{{DType::Float32, {size}, {1}}, {}}));
    return Arg::ofValue(value);
  };
  const SymInt inside = builder.env().newUnbacked();
  std::vector<Arg> outputs;
  for (const char* name : {"first", "second"}) {
    const BlockId body = builder.beginBlock();
    const Arg found = counted("found", inside);
    builder.addCall("my.find.default", {}, {&found, 1});
    const Arg sine = counted("sine", inside);
    builder.addCall("aten.sin.default", {{{"self", found}}}, {&sine, 1});
    builder.endBlock({sine});
    outputs.push_back(counted(name, builder.env().newUnbacked()));
    builder.addCall("higher_order.invoke_subgraph", {{{"", Arg::ofGraph(body)}, {"", Arg()}}}, {&outputs.back(), 1});
  }
  const Inference inference = propagate(inlineRegions(*builder.finish(outputs)));
  CHECK_FALSE(inference.env.proves(inference["first"].tensor()->size(0) == inference["second"].tensor()->size(0)));
}

TEST_CASE("a region's result shows a change of metadata inside it") {
  for (const bool returnsOperand : {false, true}) {
    Program p;
    auto body = [&](const Tensors& in) {
      const Traced changed = p.call("t_.default", {in[0]});
      return returnsOperand ? in : Tensors{changed};
    };
    const GraphPointer flat = inlineRegions(*p.tracer.finish(p.tracer.withGradEnabled(false, body, {p.x})));
    CHECK(toString(*propagate(flat)["wrap_with_set_grad_enabled"].tensor()) == "float32[4, n]");
    CHECK(flat->blocks.size() == (returnsOperand ? 2 : 1));
  }
}

TEST_CASE_FIXTURE(Program, "a region's own values die at their last use") {
  tracer.recordLifetimes();
  const Traced result = tracer.withGradEnabled(false, sine(), {x})[0];
  const Traced last = call("neg.default", {call("exp.default", {result})});
  tracer.drop(result);
  const GraphPointer flat = inlineRegions(*tracer.finish({last}));
  auto dropOf = [&](const char* name) { return callsBeforeDrops(*flat)[flat->findValue(name).value()]; };
  CHECK(dropOf("sin") == 2);
  CHECK(dropOf("wrap_with_set_grad_enabled") == 4);
  CHECK(dropOf("exp") == kNoId);
  CHECK(dropOf("x") == kNoId);
}

TEST_CASE("what stays although nothing uses it") {
  const struct {
    std::string why, expected;
    std::function<void(Program&)> trace;
  } cases[] = {
      {"nothing", "", [](Program& p) { p.sine()({p.x}); }},
      {"no region", "", [](Program& p) { p.tracer.cond(p.n > 4, p.sine(), p.sine(), {p.x}); }},
      {"no size from data", "", [](Program& p) { p.call("nonzero.default", {p.x}); }},
      {"a write through a view", "t zero_", [](Program& p) { p.call("zero_.default", {p.call("t.default", {p.x})}); }},
      {"a change of metadata", "t_", [](Program& p) { p.call("t_.default", {p.x}); }},
      {"a draw", "rand_like", [](Program& p) { p.call("neg.default", {p.call("rand_like.default", {p.x})}); }},
      {"a guard", "view",
       [](Program& p) {
         p.call("view.default", {p.x, list({-1, 8})});
       }},
      {"an assertion", "any ",
       [](Program& p) { p.tracer.callAll("aten._assert_async.default", {p.call("any.default", {p.x})}); }},
      {"a collective", "all_reduce",
       [](Program& p) {
         p.tracer.call("_c10d_functional.all_reduce.default", {p.x, "sum", "0"});
       }},
      {"no rule", "neg opaque",
       [](Program& p) {
         p.tracer.callUninferred("my.opaque.default", {p.call("neg.default", {p.x})}, {{Record(SymScalar(p.n))}});
       }},
      {"a size from data in an argument", "nonzero rand",
       [](Program& p) { p.call("rand.default", {list({p.call("nonzero.default", {p.x}).size(0)})}); }},
      {"a size from data in a check", "nonzero",
       [](Program& p) { p.tracer.env().require(p.call("nonzero.default", {p.x}).size(0) <= 3); }},
      {"a write inside a region", "zero_ wrap_with_set_grad_enabled",
       [](Program& p) {
         auto body = [&](const Tensors& in) {
           p.sine()(in);
           p.call("zero_.default", {in[0]});
           return in;
         };
         p.tracer.withGradEnabled(false, body, {p.x});
       }},
  };
  for (const auto& c : cases) {
    CAPTURE(c.why);
    Program program;
    c.trace(program);
    CHECK(callsOf(*removeDeadNodes(*program.tracer.finish({program.x}))) == c.expected);
  }
}

TEST_CASE_FIXTURE(Program, "a call stays for a guard that the saved sizes prove") {
  call("view.default", {x, list({-1, 8})});
  const GraphPointer pruned = removeDeadNodes(*reloaded(withoutItsChecks(*tracer.finish({x})), {"x=6,4"}));
  CHECK(toString(*inferAt(pruned)["x"].tensor()) == "float32[6, 4]");
  CHECK_THROWS_AS(inferAt(pruned, {"x=3,4"}), ShapeError);
}

TEST_CASE_FIXTURE(Program, "a call stays if it turns another's layout guard into a guard") {
  const Traced flat = call("reshape.default", {call("t.default", {x}), list({-1})});
  call("sym_stride.int", {x, 1});
  const GraphPointer graph = withoutItsChecks(*tracer.finish({flat}));
  REQUIRE_FALSE(propagate(graph).env.guards().empty());
  checkSameAfter(graph, removeDeadNodes(*graph), {{}});
}
