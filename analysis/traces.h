#pragma once

// The graphs of one program, each for the sizes within its guards.

#include "metatrace/analysis/retrace.h"
#include "metatrace/graph/propagate.h"

namespace metatrace::analysis {

class Traces {
public:
  Traces(std::shared_ptr<const Graph> first, const Retrace& retrace) : graphs_{std::move(first)}, retrace_(retrace) {}

  /// By a graph so far, or else by a new one. Empty if the program fails at these sizes, or if `isExhausted`.
  std::optional<Inference> at(std::span<const InputSizes> sizes);
  /// A trace was needed after the most that one question may make.
  bool isExhausted() const { return count_ > kMostTraces; }

private:
  static constexpr size_t kMostTraces = 100;

  std::vector<std::shared_ptr<const Graph>> graphs_;
  const Retrace& retrace_;
  size_t count_ = 0;
};

/// Empty if the graph's guards exclude the sizes.
std::optional<Inference> tryPropagate(const std::shared_ptr<const Graph>& graph, std::span<const InputSizes> sizes);

}  // namespace metatrace::analysis
