#include "commands.h"
#include "metatrace/render/operators.h"

namespace metatrace::cli {

ExitStatus runOps(const ModelOptions& options, bool hasModel) {
  const bool isJson = options.format == "json";
  if (!hasModel) {
    (isJson ? listOperatorsJson : listOperatorsText)(knownOperators(), writeOutput);
    return Done;
  }
  const Inference inference = inferModel(options);
  const std::vector<OperatorUse> uses = operatorUses(inference);
  (isJson ? reportCoverageJson : reportCoverageText)(uses, writeOutput);
  return areCovered(uses) ? Done : AnswerIsNo;
}

}  // namespace metatrace::cli
