#include "commands.h"
#include "metatrace/checkpoint/inspect.h"
#include "metatrace/render/dump.h"
#include "metatrace/render/reports.h"

namespace metatrace::cli {

ExitStatus runCheck(const ModelOptions& options, const std::optional<std::string>& weights,
                    const std::optional<std::string>& prefix) {
  const bool isJson = options.format == "json";
  const std::vector<InputSizes> sizes = inputSizesOf(options);
  const std::shared_ptr<const Graph> graph = graphOf(options);
  try {
    const Inference inference = warned(propagate(graph, sizes));
    CheckReport report{compareWithRecords(inference)};
    if (weights) report.weights = checkWeights(inference, checkpoint::savedWeights(openCheckpoint(*weights)), prefix);
    (isJson ? reportCheckJson : reportCheckText)(inference, report, writeOutput);
    return statusOf(verdictOf(inference, report).truth);
  } catch (const ShapeError& error) {
    const Diagnosis diagnosis = diagnose(graph, sizes);
    reportDiagnosisText(failureOf(error), diagnosis, writeErrors);
    if (isJson) reportDiagnosisJson(failureOf(error), diagnosis, writeOutput);
    return AnswerIsNo;
  }
}

}  // namespace metatrace::cli
