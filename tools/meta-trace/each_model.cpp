// A command on several models at once. Each writes to a buffer of its own, and the buffers are shown in order.

#include "commands.h"
#include "metatrace/parallel/apply.h"
#include "metatrace/render/dump.h"

#include <fmt/core.h>

namespace metatrace::cli {
namespace {

struct Outcome {
  ExitStatus status = Done;
  Captured written;
};

void showJson(const std::vector<std::string>& paths, const std::vector<Outcome>& outcomes) {
  JsonWriter json(writeOutput);
  auto write = [&](const Outcome& outcome) {
    json.raw(R"({"path":)").string(paths[&outcome - outcomes.data()]).raw(R"(,"status":)").integer(outcome.status);
    json.raw(R"(,"messages":)").string(outcome.written.errors);
    json.raw(",\n\"result\":").raw(outcome.written.output.empty() ? "null" : outcome.written.output).raw("}");
  };
  json.raw("{\"version\":1,\"files\":[\n").join(outcomes, write, ",\n").raw("]}\n").flush();
}

}  // namespace

ExitStatus runOnEach(const std::vector<std::string>& paths, const ModelOptions& options,
                     const std::function<ExitStatus(const ModelOptions&)>& command) {
  auto runOn = [&](const std::string& path) {
    ModelOptions own = options;
    own.path = path;
    return command(own);
  };
  if (paths.size() == 1) return runOn(paths[0]);

  std::vector<Outcome> outcomes(paths.size());
  parallel::forEachTask(paths.size(), options.jobs == 0 ? parallel::availableCores() : options.jobs, [&](size_t i) {
    const CaptureScope capturing(outcomes[i].written);
    outcomes[i].status = reportingErrors([&] { return runOn(paths[i]); });
  });
  ExitStatus worst = Done;
  for (size_t i = 0; i < paths.size(); ++i) {
    const auto& [status, written] = outcomes[i];
    const std::string heading = fmt::format("==> {} <==\n", printable(paths[i]));
    if (options.format != "json") writeOutput((i == 0 ? "" : "\n") + heading + written.output);
    if (!written.errors.empty()) writeErrors(heading + written.errors);
    worst = std::max(worst, status);
  }
  if (options.format == "json") showJson(paths, outcomes);
  return worst;
}

}  // namespace metatrace::cli
