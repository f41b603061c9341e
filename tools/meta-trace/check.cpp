#include "commands.h"
#include "metatrace/checkpoint/reader.h"
#include "metatrace/frontends/model.h"
#include "metatrace/render/dump.h"
#include "metatrace/render/reports.h"

namespace metatrace::cli {

/// Sparse and quantized tensors have no twins, but dtypes and sizes all the same.
static std::vector<SavedWeight> weightsIn(const checkpoint::Checkpoint& source) {
  std::vector<SavedWeight> weights;
  const ShapeEnv env;
  MetaConverter converter;
  for (const checkpoint::Entry& entry : source.metadata().entries()) {
    MetaTensor& tensor = weights.emplace_back(SavedWeight{entry.key}).tensor;
    if (const Conversion twin = source.metaTensor(entry, converter)) {
      tensor = *twin.fake;
    } else if (entry.tensor) {
      Dims sizes;
      for (const int64_t size : entry.tensor->sizes) sizes.push_back(size);
      tensor = MetaTensor::contiguous(env, sizes, entry.tensor->dtype);
    }
  }
  return weights;
}

ExitStatus runCheck(const ModelOptions& options, const std::optional<std::string>& weights,
                    const std::optional<std::string>& prefix) {
  const bool isJson = options.format == "json";
  const std::vector<InputSizes> sizes = inputSizesOf(options);
  const std::shared_ptr<const Graph> graph = loadModel(options.path);
  try {
    const Inference inference = warned(propagate(graph, sizes));
    CheckReport report{compareWithRecords(inference)};
    if (weights) report.weights = checkWeights(inference, weightsIn(openCheckpoint(*weights)), prefix);
    (isJson ? reportCheckJson : reportCheckText)(inference, report, writeOutput);
    return report.differences.empty() && (!report.weights || report.weights->fits()) ? Done : AnswerIsNo;
  } catch (const ShapeError& error) {
    const Diagnosis diagnosis = diagnose(graph, sizes);
    reportDiagnosisText(error.what(), diagnosis, writeErrors);
    if (isJson) reportDiagnosisJson(error.what(), diagnosis, writeOutput);
    return AnswerIsNo;
  }
}

}  // namespace metatrace::cli
