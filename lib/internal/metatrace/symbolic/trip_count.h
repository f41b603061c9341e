#pragma once

#include "metatrace/symbolic/shape_env.h"

#include <functional>
#include <span>

namespace metatrace {

/// A symbol that is `initial + k * step` in a loop's iteration k.
struct LoopCounter {
  SymInt symbol;
  SymInt initial;
  SymInt step;
};

struct TripCount {
  SymInt count;
  bool isUpperBound;
};

/// The first k at which the condition is false: `i < n` gives `max(n, 0)` if `i` counts up from 0. It follows
/// comparisons that are linear in k, and their conjunctions. A part that it cannot follow makes the count an upper
/// bound. `varies` tells a formula that may have another value in each iteration, as a counter does.
std::optional<TripCount> countWhile(const ShapeEnv& env, SymBool condition, std::span<const LoopCounter> counters,
                                    const std::function<bool(const SymScalar&)>& varies);

}  // namespace metatrace
