#pragma once

// An exported program's JSON, as `torch/_export/serde/schema.py` defines it.

#include "pt2/weights.h"

namespace metatrace::pt2 {

struct ProgramFiles {
  const ZipArchive::Member* model;
  WeightFiles weights;
  WeightFiles constants;
};

/// Throws InputError.
std::shared_ptr<const Graph> readProgram(const ZipArchive& zip, const ProgramFiles& files, const RuleTable& rules);

}  // namespace metatrace::pt2
