#include "commands.h"
#include "metatrace/render/reports.h"

namespace metatrace::cli {

ExitStatus runMemory(const ModelOptions& options, const CountingOptions& counting, size_t largest) {
  const MemoryOptions memory = memoryOptionsOf(counting);
  const Inference inference = inferModel(options);
  const MemoryReport report{estimateMemory(inference, memory), countFlops(inference), largest};
  (options.format == "json" ? reportMemoryJson : reportMemoryText)(inference, report, writeOutput);
  return Done;
}

}  // namespace metatrace::cli
