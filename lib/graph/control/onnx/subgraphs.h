#pragma once

// ONNX's operators with subgraphs. For an attribute `body`, the argument `body_captures` lists the outer values that
// the subgraph uses. They follow its own inputs.

#include "control/control.h"

namespace metatrace::onnx {

using Values = std::vector<Inferred>;

Values runIf(Interpreter& interpreter, const Node& node);
Values runLoop(Interpreter& interpreter, const Node& node);
Values runScan(Interpreter& interpreter, const Node& node);
Values runBatchedScan(Interpreter& interpreter, const Node& node);
Values runSequenceMap(Interpreter& interpreter, const Node& node);

MetaTensor packedTensor(const ShapeEnv& env, const Dims& sizes, DType dtype);
Inferred scalarTensor(const ShapeEnv& env, const SymScalar& value, DType dtype);
/// That of a tensor with one element. If it is not known, it is a new symbol without bounds.
SymScalar onlyElement(ShapeEnv& env, const Inferred& value, DType dtype);

/// Runs the `body` of a loop, as often as need be.
class Body {
public:
  /// Throws Unsupported if loops are nested too deep.
  Body(Interpreter& interpreter, const Node& node);
  Body(const Body&) = delete;
  Body& operator=(const Body&) = delete;
  ~Body();

  /// Throws Unsupported if a result is unknown, or loops have taken too many steps.
  Values run(Values inputs);
  /// Whether the budget for running loops one iteration at a time allows another.
  bool mayUnroll(int64_t iterations) const;
  /// Warns if a size inside has differed between two runs, of which a dump shows only the last.
  void noteUnrolled();
  /// Whether the formula holds a symbol that was made inside the loop, and so is one iteration's alone.
  bool isLocal(const SymScalar& formula) const;

private:
  Interpreter& interpreter_;
  const Node& node_;
  BlockId block_;
  Values captures_;
  size_t symbols_, bindings_;
  std::optional<Dims> firstSizes_;
  bool hasVaried_ = false;
};

}  // namespace metatrace::onnx
