#include "metatrace/graph/propagate.h"

#include <fmt/core.h>

namespace metatrace {

std::shared_ptr<const Graph> withTarget(std::shared_ptr<const Graph> graph, const Target& target) {
  const Target& own = graph->target;
  if (target == own) return graph;
  auto refuse = [](std::string_view traced, std::string_view wanted) {
    throw InputError(fmt::format("this trace holds the operators that were picked for {}, and those for {} may be "
                                 "others: trace the program again for that target",
                                 traced, wanted));
  };
  if (graph->pickedFor.gpu && target.gpu().computeCapability != own.gpu().computeCapability)
    refuse(own.gpu().name, target.gpu().name);
  const bool isOtherRelease = std::min(target.torch, kNewestTorch) != std::min(own.torch, kNewestTorch);
  if (graph->pickedFor.attention && isOtherRelease)
    refuse("PyTorch " + toString(own.torch), "PyTorch " + toString(target.torch));
  if (graph->pickedFor.attention && target.attention != own.attention)
    refuse("its attention settings", "the given ones");

  const auto copy = std::make_shared<Graph>(*graph);
  copy->target = target;
  if (graph->pickedFor.steps && isOtherRelease)
    copy->warnings.push_back(fmt::format("this trace holds the steps and the gradients of the PyTorch that ran it, and "
                                         "those of {} may be others",
                                         toString(target.torch)));
  return copy;
}

}  // namespace metatrace
