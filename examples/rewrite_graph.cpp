// A pass of your own, which splits each `silu` into a sigmoid and a product.

#include "metatrace/graph/passes.h"
#include "metatrace/graph/rewriter.h"
#include "metatrace/graph/tracer.h"

#include <fmt/core.h>

using namespace metatrace;

static std::shared_ptr<const Graph> splitSilu(const Graph& graph) {
  Rewriter rewriter(graph);
  return rewriter.run([&](NodeId id) {
    if (graph.nodes[id].op != "aten.silu.default") return rewriter.copy(id);
    const Arg x = rewriter.map(graph.nodes[id].args[0]);
    const Arg gate = rewriter.add(id, "aten.sigmoid.default", {{{"self", x}}});
    rewriter.replace(id, "aten.mul.Tensor", {{{"self", x}, {"other", gate}}});
  });
}

int main() {
  Tracer tracer;
  const Traced x = tracer.input("x", {tracer.env().newSymbol("n"), 8});
  tracer.call("aten.cos.default", {x});
  tracer.setLocation({.source = "model.dsl:3"});
  const auto graph = splitSilu(*removeDeadNodes(*tracer.finish({tracer.call("aten.silu.default", {x})})));

  const Node& first = graph->nodes[graph->top().calls.front()];
  const Node& last = graph->nodes[graph->top().calls.back()];
  fmt::print("{} {}\n", first.op, first.location.source);  // => aten.sigmoid.default model.dsl:3
  fmt::print("{} {}\n", last.op, last.name);               // => aten.mul.Tensor silu
}
