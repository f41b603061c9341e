// Reads the bundled transformer and asks about its sizes and memory. Run it from the root of the repository.

#include "metatrace/analysis/fit.h"
#include "metatrace/frontends/model.h"
#include "metatrace/symbolic/evaluate.h"
#include "metatrace/tensor/format.h"

#include <future>

using namespace metatrace;

static void readValues(const Inference& inference) {
  const MetaTensor& heads = *inference["transpose"].tensor();
  const MetaTensor& query = *inference["linear"].tensor();
  fmt::print("{} {}\n", heads, heads.strides());       // => float32[batch, 4, seq, 4] [16*seq, 4, 16, 1]
  fmt::print("{}\n", heads.sharesStorageWith(query));  // => true
  fmt::print("{}\n", evaluate(heads.numel(), {{"batch", 2}, {"seq", 10}}));  // => 320
}

static void analyze(const Inference& inference) {
  fmt::print("{}\n", estimateMemory(inference).peakBytes);  // => 312*batch*seq + max(..., 272*batch*seq) + 15824
  const Fit fit = fitToBudget(inference, parseBytes("64MiB"));
  const std::vector<int64_t>& largest = fit.points.back().sizes;
  fmt::print("batch {}, seq {}\n", largest[0], largest[1]);  // => batch 1024, seq 112
}

static void refuseSizes(const std::shared_ptr<const Graph>& graph) {
  try {
    const InputSizes tooLong[] = {{"tokens", {8, 5000}}};
    propagate(graph, tooLong);
  } catch (const ShapeError& error) {
    fmt::print("{}\n", error.what());  // => error: dimension 1 of tokens cannot be 5000: ...
  }
}

static void useThreads(const std::shared_ptr<const Graph>& graph) {
  const auto peakAt = [&](int64_t batch) {
    const InputSizes fixed[] = {{"tokens", {batch, 512}}};
    return toString(estimateMemory(propagate(graph, fixed)).peakBytes);
  };
  std::future<std::string> other = std::async(std::launch::async, peakAt, 8);
  const std::string own = peakAt(1);
  fmt::print("{} {}\n", own, other.get());  // => 314832 2407888
}

static void useFormulas() {
  ShapeEnv env;
  const SymInt h = env.newSymbol("h", {.min = 0}, /*example=*/224);
  const SymInt half = floorDiv(h + 1, 2);
  fmt::print("{}\n", env.prove(half <= h) == Truth::True);  // => true
  fmt::print("{}\n", evaluate(half, {{"h", 5}}));           // => 3

  env.require(mod(h, 2) == 0);                    // Records a guard, which later proofs use.
  fmt::print("{}\n", env.guards()[0].condition);  // => h % 2 == 0
  fmt::print("{}\n", env.simplify(half));         // => h // 2
}

int main() try {
  const std::shared_ptr<const Graph> graph = loadModel("examples/tiny_transformer.pt2");
  const InputSizes sizes[] = {{"tokens", {"batch", "seq"}}};
  const Inference inference = propagate(graph, sizes);

  readValues(inference);
  analyze(inference);
  refuseSizes(graph);
  useThreads(graph);
  useFormulas();
} catch (const std::exception& error) {
  std::fputs(error.what(), stderr);
  return 1;
}
