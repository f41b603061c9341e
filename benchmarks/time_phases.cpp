// Prints the CPU seconds of each phase of `dump --format json` on one model, as JSON. Each phase runs once, in a new
// process, so no cache is warm and page faults count.

#include "metatrace/frontends/model.h"
#include "metatrace/render/dump.h"

#include <fmt/core.h>

#include <ctime>

static double lap() {
  static double last = 0;
  timespec time{};
  clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &time);
  const double earlier = last;
  last = static_cast<double>(time.tv_sec) + 1e-9 * static_cast<double>(time.tv_nsec);
  return last - earlier;
}

int main(int argc, char** argv) try {
  using namespace metatrace;
  if (argc != 2) throw InputError("usage: time_phases MODEL");
  const double start = lap();
  const RuleTable& rules = RuleTable::builtin();
  rules.find(std::string_view(argv[1]).ends_with(".onnx") ? "onnx.Add.7" : "aten.add.Tensor");  // That makes the rules.
  const double table = lap();
  const std::shared_ptr<const Graph> graph = loadModel(argv[1], rules);
  const double load = lap();
  const Inference inference = propagate(graph);
  const double propagation = lap();
  dumpJson(inference, {}, [](std::string_view) {});
  const double render = lap();
  fmt::print(R"({{"nodes": {}, "gaps": {}, "start": {}, "rules": {}, "load": {}, "propagate": {}, "render": {}}})"
             "\n",
             graph->callCount, inference.gaps.size(), start, table, load, propagation, render);
} catch (const std::exception& error) {
  std::fputs(error.what(), stderr);
  return 1;
}
