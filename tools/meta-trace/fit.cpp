#include "commands.h"
#include "metatrace/render/reports.h"

namespace metatrace::cli {

ExitStatus runFit(const ModelOptions& options, const CountingOptions& counting, const std::string& budget) {
  const int64_t bytes = parseBytes(budget);
  const MemoryOptions memory = memoryOptionsOf(counting);
  const Fit fit = fitToBudget(inferModel(options), bytes, memory);
  (options.format == "json" ? reportFitJson : reportFitText)(fit, writeOutput);
  return statusOf(fit.fits.truth);
}

}  // namespace metatrace::cli
