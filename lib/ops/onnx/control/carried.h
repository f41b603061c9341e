#pragma once

#include "onnx/control/subgraphs.h"

namespace metatrace::onnx {

/// A claim about a value that a loop carries, for the start of every iteration. Each of its numbers (sizes, integer
/// elements, a sequence's length) is first taken to stay, then to grow by a fixed step, and then to be anything.
class Carried {
public:
  /// Throws Unsupported for an optional.
  Carried(ShapeEnv& env, const Body& body, const Inferred& initial);

  /// The value after that many iterations.
  Inferred after(SymInt iterations) const;
  /// Weakens the claim to cover `next`, which the body made of `after(index)`. Returns whether it had to.
  /// Throws Unsupported if the rank changes.
  bool widen(const Inferred& next, SymInt index);

private:
  struct Number {
    SymInt initial;
    /// Absent if it may be anything.
    std::optional<SymInt> step = 0;
  };

  bool widen(Number& number, SymInt next, SymInt index) const;
  bool widenItems(const Container& next);

  ShapeEnv& env_;
  const Body& body_;
  DType dtype_;
  bool isSequence_;
  /// For a sequence, its length alone.
  std::vector<Number> sizes_;
  std::vector<Number> elements_;
  /// Covers every item of a sequence. Absent until there has been one.
  std::optional<Container::Run> item_;
};

}  // namespace metatrace::onnx
