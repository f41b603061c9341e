#include "metatrace/graph/propagate.h"
#include "metatrace/graph/tracer.h"

#include <cstdio>

using namespace metatrace;

static std::shared_ptr<const Graph> traceScores() {
  Tracer tracer;
  const SymInt batch = tracer.env().newSymbol("batch", {.min = 1});
  const SymInt seq = tracer.env().newSymbol("seq", {.min = 1, .max = 4096});
  const Traced x = tracer.input("x", {batch, seq, 64});
  const Traced weight = tracer.weight("weight", {64, 64});

  tracer.setLocation({.module = "attention", .source = "model.dsl:12"});
  const Traced query = tracer.call("aten.linear.default", {x, weight});
  const Traced split = tracer.call("aten.view.default", {query, list({batch, seq, -1, 16})});
  const Traced heads = tracer.call("aten.transpose.int", {split, 1, 2});
  const Traced scores = tracer.call("aten.matmul.default", {heads, tracer.call("aten.mT.default", {heads})});
  std::puts(toString(scores.tensor()).c_str());  // => float32[batch, 4, seq, seq]
  return tracer.finish({tracer.call("aten.softmax.int", {scores, -1, named("dtype", DType::Float64)})});
}

int main() try {
  const InputSizes sizes[] = {{"x", {8, "n", 64}}};
  const Inference inference = propagate(traceScores(), sizes);
  std::puts(toString(*inference["softmax"].tensor()).c_str());  // => float64[8, 4, n, n]
} catch (const std::exception& error) {
  std::fputs(error.what(), stderr);
  return 1;
}
