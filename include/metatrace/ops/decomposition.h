#pragma once

// The calls that eager makes for one call of a composite operator, or of any operator under autocast.

#include "metatrace/ops/rule_table.h"
#include "metatrace/tensor/modes.h"

namespace metatrace {

/// A call of an operator, with what it saw and what it gave.
struct CallRecord {
  const Rule* rule = nullptr;
  /// In the schema's order.
  std::span<const Arg> args = {};
  std::span<const Arg> results = {};
  Modes modes = {};
};

struct Step : CallRecord {
  /// The storages that eager frees after it.
  std::vector<const Storage*> frees = {};
  /// It is a cast that autocast keeps until its outermost region ends, if the operand is a leaf of autograd's graph.
  bool isCachedCast = false;
};

/// Its tensors are on storages of its own. Wherever one tensor appears twice, the two are `isSameAs` each other.
struct Decomposition {
  /// The composite call's arguments and results.
  std::span<const Arg> args = {};
  std::span<const Arg> results = {};
  /// A step may be composite itself.
  std::vector<Step> steps = {};
  /// The steps are autocast's casts, and then the operator itself.
  bool areCasts = false;
  ArgArena arena = {};
};

/// Whether `decompose` can find steps under those modes. It is much cheaper.
inline bool mayDecompose(const Rule& rule, const Modes& modes) {
  return rule.steps || modes.cpuAutocast || modes.cudaAutocast;
}

/// Under this thread's modes. Empty if the call is one kernel. The operands stay as they are, but the steps' decisions
/// are recorded in `env` as guards. Throws as `applyRule` does.
std::optional<Decomposition> decompose(const Rule& rule, ShapeEnv& env, std::span<const Arg> args);

}  // namespace metatrace
