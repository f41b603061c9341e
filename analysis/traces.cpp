#include "traces.h"

namespace metatrace::analysis {

std::optional<Inference> tryPropagate(const std::shared_ptr<const Graph>& graph, std::span<const InputSizes> sizes) {
  try {
    return propagate(graph, sizes);
  } catch (const Error&) {
    return std::nullopt;
  }
}

std::optional<Inference> Traces::at(std::span<const InputSizes> sizes) {
  for (const std::shared_ptr<const Graph>& graph : graphs_)
    if (std::optional<Inference> inference = tryPropagate(graph, sizes)) return inference;
  std::shared_ptr<const Graph> graph = ++count_ > kMostTraces ? nullptr : retrace_(sizes);
  return graph ? tryPropagate(graphs_.emplace_back(std::move(graph)), sizes) : std::nullopt;
}

}  // namespace metatrace::analysis
