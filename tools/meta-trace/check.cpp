#include "commands.h"
#include "metatrace/frontends/model.h"
#include "metatrace/render/dump.h"
#include "metatrace/render/reports.h"

#include <cstdio>

namespace metatrace::cli {

ExitStatus runCheck(const ModelOptions& options) {
  const bool isJson = options.format == "json";
  const std::vector<InputSizes> sizes = inputSizesOf(options);
  const std::shared_ptr<const Graph> graph = loadModel(options.path);
  try {
    const Inference inference = warned(propagate(graph, sizes));
    const std::vector<RecordDifference> differences = compareWithRecords(inference);
    (isJson ? reportCheckJson : reportCheckText)(inference, differences, writeOutput);
    return differences.empty() ? Done : AnswerIsNo;
  } catch (const ShapeError& error) {
    const Diagnosis diagnosis = diagnose(graph, sizes);
    reportDiagnosisText(error.what(), diagnosis,
                        [](std::string_view text) { std::fwrite(text.data(), 1, text.size(), stderr); });
    if (isJson) reportDiagnosisJson(error.what(), diagnosis, writeOutput);
    return AnswerIsNo;
  }
}

}  // namespace metatrace::cli
