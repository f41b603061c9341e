#include "commands.h"
#include "metatrace/checkpoint/inspect.h"
#include "metatrace/render/dump.h"
#include "metatrace/render/reports.h"

#include <algorithm>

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
    // Strides and offsets have no bearing on whether a checkpoint fits.
    auto decides = [&](const RecordDifference& found) {
      return !weights || (found.field != "strides" && found.field != "offset");
    };
    const bool fits = !report.weights || report.weights->fits();
    return fits && std::ranges::none_of(report.differences, decides) ? Done : AnswerIsNo;
  } catch (const ShapeError& error) {
    const Diagnosis diagnosis = diagnose(graph, sizes);
    reportDiagnosisText(error.what(), diagnosis, writeErrors);
    if (isJson) reportDiagnosisJson(error.what(), diagnosis, writeOutput);
    return AnswerIsNo;
  }
}

}  // namespace metatrace::cli
