#pragma once

// Whether a model holds at the sizes of an inference.

#include "metatrace/analysis/verdict.h"
#include "metatrace/analysis/weights.h"
#include "metatrace/graph/record_check.h"

namespace metatrace {

struct CheckReport {
  std::vector<RecordDifference> differences;
  std::optional<WeightsCheck> weights = std::nullopt;
};

/// Whether the program runs at these sizes, wherever the guards hold. It is unknown if a node could not be inferred, or
/// the frontend could not honour all of the file.
Verdict isLegal(const Inference& inference);

/// No if a record differs or the checkpoint does not fit, and else as `isLegal`. With a checkpoint, strides and offsets
/// in the record decide nothing.
Verdict verdictOf(const Inference& inference, const CheckReport& report);

}  // namespace metatrace
