#include "commands.h"
#include "metatrace/render/reports.h"

namespace metatrace::cli {

ExitStatus runBuffers(const ModelOptions& options, const CountingOptions& counting, int64_t alignment) {
  const MemoryOptions memory = memoryOptionsOf(counting);
  const Inference inference = inferModel(options);
  BufferReport report{findLiveness(inference, memory), findAliasing(inference), std::nullopt};
  report.plan = planBuffers(report.liveness, alignment);
  (options.format == "json" ? reportBuffersJson : reportBuffersText)(inference, report, writeOutput);
  return Done;
}

}  // namespace metatrace::cli
