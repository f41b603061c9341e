#pragma once

// What a first training step leaves for the next one.

#include "memory/event_log.h"

namespace metatrace::analysis {

/// Whether optimizers take weights, and each in more than one update. `lifetimeOf` is by ValueId.
bool updatesEachWeightAgain(const Graph& graph, std::span<const uint32_t> lifetimeOf,
                            std::span<const Lifetime> lifetimes);

/// See `Liveness::lastStepOfLoop`.
std::optional<uint32_t> findEndOfLoop(const Graph& graph, std::span<const NodeId> steps,
                                      std::span<const Lifetime> lifetimes);

/// Whether a turn of the loop whose last step is `end` leaves it for the next. It may go in that step, with the model.
bool outlivesLoop(const Graph& graph, const Buffer& buffer, uint32_t end);

/// Returns whether there is any such storage. With `isCounted`, the lifetimes become those of a later step.
bool carryIntoNextStep(const Graph& graph, const Liveness& liveness, bool isCounted, std::vector<Lifetime>& lifetimes);

}  // namespace metatrace::analysis
