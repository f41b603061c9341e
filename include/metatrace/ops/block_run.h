#pragma once

#include "metatrace/symbolic/shape_env.h"
#include "metatrace/tensor/modes.h"

namespace metatrace {

/// How a block runs each time that its node does. An inference keeps the values of one run.
struct BlockRun {
  struct Total {
    SymInt amount;
    bool isUpperBound;
  };

  /// False if it never runs at these sizes, or always fails. Its values and the rest of this then mean nothing.
  bool hasRun = false;
  Modes modes = {};
  /// For a branch, when it is the one that runs.
  SymBool condition = true;
  /// How many times it runs, given the condition. Absent if that is not known.
  std::optional<SymInt> count = SymInt(1);
  /// `count` times the kept run is at least the truth: the loop may end sooner, or its other iterations are smaller.
  bool isUpperBound = false;
  /// Another iteration may do more than the kept one, or something else, so no total follows from that.
  bool isUneven = false;
  /// In a loop, the unbacked symbols from this index of `ShapeEnv::symbols` on have another value in each iteration.
  size_t firstLocalSymbol = SIZE_MAX;

  /// The sum over its runs of an amount, such as FLOPs, that is `once` in the kept run. Absent if it has no bound.
  std::optional<Total> total(const ShapeEnv& env, SymInt once) const;
};

}  // namespace metatrace
