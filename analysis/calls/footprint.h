#pragma once

// The memory that one call takes while it runs, beside its operands.

#include "calls/lazy_operands.h"
#include "calls/outcomes.h"
#include "metatrace/ops/allocations.h"

namespace metatrace::analysis {

/// Time inside a call is counted in steps: one for each kernel that allocates, and on CUDA for each allocation.
struct Footprint {
  struct Temporary {
    /// The operator that makes it.
    std::string_view op;
    /// Null for a kernel's scratch memory.
    MetaTensor tensor;
    Device device;
    /// 0 at the sizes where the call takes another path.
    SymInt bytes;
    uint32_t first, last;
    /// For a cast that autocast may cache, the storage of the call's operand that it copies.
    const Storage* castOf = nullptr;
    bool isUpperBound = false;
    /// If it is one, it stays, and a later call finds it there.
    Workspace workspace = Workspace::None;
    /// The result whose memory it is, while that is made on one of several paths.
    std::optional<size_t> standsFor = std::nullopt;
  };

  uint32_t steps = 1;
  std::vector<Temporary> temporaries = {};
  /// For each result, the step that makes it. Empty if the last step makes them all.
  std::vector<uint32_t> resultSteps = {};
  std::vector<Omission> omissions = {};

  uint32_t stepOfResult(size_t index) const { return index < resultSteps.size() ? resultSteps[index] : steps - 1; }
};

/// Whether it can have temporaries. It is much cheaper.
inline bool mayHaveTemporaries(const CallRecord& call) {
  return call.rule->scratch || call.rule->onCuda || mayDecompose(*call.rule, call.modes) ||
         !lazyOperandsOf(call).empty();
}

/// Exact at every size within the guards and the layout guards, but for its omissions.
Footprint footprintOf(ShapeEnv& env, const CallRecord& call);

}  // namespace metatrace::analysis
