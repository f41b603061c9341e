#include "commands.h"
#include "metatrace/render/dump.h"

namespace metatrace::cli {

ExitStatus runCheck(const ModelOptions& options) {
  const Inference inference = inferModel(options);
  const std::vector<RecordDifference> differences = compareWithRecords(inference);
  (options.format == "json" ? reportCheckJson : reportCheckText)(inference, differences, writeOutput);
  return differences.empty() ? Done : AnswerIsNo;
}

}  // namespace metatrace::cli
