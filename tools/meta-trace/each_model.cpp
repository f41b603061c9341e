// A command on several models at once. Each writes to a buffer of its own, and the buffers are shown in order.

#include "commands.h"
#include "metatrace/parallel/apply.h"
#include "metatrace/render/terminal.h"

#include <fmt/core.h>

namespace metatrace::cli {

static int severityOf(int status) { return status == Done ? 0 : status == AnswerIsUnknown ? 1 : status + 1; }

ExitStatus runOnEach(const std::vector<std::string>& paths, const ModelOptions& options,
                     const std::function<ExitStatus(const ModelOptions&)>& command) {
  auto runOn = [&](const std::string& path) {
    ModelOptions own = options;
    own.path = path;
    return command(own);
  };
  if (paths.size() == 1) return runOn(paths[0]);

  std::vector<ModelOutcome> outcomes(paths.size());
  parallel::forEachTask(paths.size(), options.jobs == 0 ? parallel::availableCores() : options.jobs, [&](size_t i) {
    Captured written;
    const CaptureScope capturing(written);
    const ExitStatus status = reportingErrors(options.format == "json", [&] { return runOn(paths[i]); });
    outcomes[i] = {paths[i], status, std::move(written.output), std::move(written.errors)};
  });
  int worst = Done;
  for (const ModelOutcome& outcome : outcomes) {
    const std::string heading = fmt::format("==> {} <==\n", printable(outcome.path));
    if (options.format != "json") writeOutput((&outcome == outcomes.data() ? "" : "\n") + heading + outcome.output);
    if (!outcome.errors.empty()) writeErrors(heading + outcome.errors);
    if (severityOf(outcome.status) > severityOf(worst)) worst = outcome.status;
  }
  if (options.format == "json") reportOutcomesJson(outcomes, writeOutput);
  return static_cast<ExitStatus>(worst);
}

}  // namespace metatrace::cli
