#include "commands.h"
#include "metatrace/render/reports.h"

namespace metatrace::cli {

ExitStatus runExplain(const ModelOptions& options, const std::string& subject) {
  const Inference inference = inferModel(options);
  (options.format == "json" ? reportExplanationJson : reportExplanationText)(inference, explain(inference, subject),
                                                                             writeOutput);
  return Done;
}

}  // namespace metatrace::cli
