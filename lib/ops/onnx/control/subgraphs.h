#pragma once

// ONNX's operators with subgraphs. For an attribute `body`, the argument `body_captures` lists the outer values that
// the subgraph uses. They follow its own inputs.

#include "metatrace/ops/region_call.h"

namespace metatrace::onnx {

using Values = std::vector<Inferred>;

void registerIf(RuleTable& rules);
void registerLoop(RuleTable& rules);
void registerScans(RuleTable& rules);

MetaTensor packedTensor(const ShapeEnv& env, const Dims& sizes, DType dtype);
Inferred scalarTensor(const ShapeEnv& env, const SymScalar& value, DType dtype);
/// That of a tensor with one element. If it is not known, it is a new symbol without bounds.
SymScalar onlyElement(ShapeEnv& env, const Inferred& value, DType dtype);

/// Runs the `body` of a loop, as often as need be.
class Body {
public:
  /// Throws Unsupported if loops are nested too deep.
  explicit Body(RegionCall& call);

  /// Throws Unsupported if a result is unknown, or loops have taken too many steps.
  Values run(Values inputs);
  /// Whether the budget for running loops one iteration at a time allows another.
  bool mayUnroll(int64_t iterations) const;
  /// After one run for each iteration, of which the inference keeps only the last. Warns if a size inside has differed.
  void noteUnrolled(int64_t iterations);
  /// After a run that stands for every iteration.
  void noteCount(std::optional<SymInt> count, bool isUpperBound = false) {
    call_.noteCount(block_, count, isUpperBound);
  }
  /// Whether the formula holds a symbol that was made inside the loop, and so is one iteration's alone.
  bool isLocal(const SymScalar& formula) const { return call_.isLocal(formula); }

private:
  void compareWithEarlierRuns();

  RegionCall& call_;
  BlockId block_;
  Values captures_;
  std::optional<Dims> sizes_, work_;
  bool sizesVary_ = false;
  /// Whether two runs have differed in their sizes or in what ran, and whether each did at least as much as the last.
  bool workVaries_ = false;
  bool workGrows_ = true;
};

}  // namespace metatrace::onnx
