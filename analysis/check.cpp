#include "metatrace/analysis/check.h"

#include <llvm/ADT/STLExtras.h>

namespace metatrace {

Verdict isLegal(const Inference& inference) {
  if (!inference.gaps.empty()) return {Truth::Unknown, inference.gaps[0].reason};
  if (!inference.graph->warnings.empty()) return {Truth::Unknown, inference.graph->warnings[0]};
  return {Truth::True};
}

Verdict verdictOf(const Inference& inference, const CheckReport& report) {
  auto decides = [&](const RecordDifference& found) {
    return !report.weights || (found.field != "strides" && found.field != "offset");
  };
  if (llvm::any_of(report.differences, decides) || (report.weights && !report.weights->fits())) return {Truth::False};
  return isLegal(inference);
}

}  // namespace metatrace
