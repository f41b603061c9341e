#pragma once

// The FLOPs of one call, and the bytes that it moves.

#include "calls/outcomes.h"

namespace metatrace::analysis {

struct Work {
  SymInt flops = 0;
  SymInt bytesRead = 0;
  SymInt bytesWritten = 0;
  std::vector<Omission> omissions = {};
};

constexpr SymInt Work::*kCounts[] = {&Work::flops, &Work::bytesRead, &Work::bytesWritten};

/// Exact at every size within the guards and the layout guards, but for the FLOPs that its omissions name.
Work workOf(ShapeEnv& env, const CallRecord& call);

}  // namespace metatrace::analysis
