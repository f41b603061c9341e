#pragma once

// What a compiler needs to know about storages: which inputs are written to, what outputs alias, and where each can go.

#include "metatrace/analysis/liveness.h"

namespace metatrace {

struct Aliasing {
  struct Mutation {
    ValueId input;
    /// False if it is only an operand of a node whose effects are not known.
    bool isCertain;
  };

  /// The inputs whose data or layout the graph changes, itself or through an output that stands for the new value.
  std::vector<Mutation> mutatedInputs;
  /// Each output with each input whose storage it shares.
  std::vector<std::pair<ValueId, ValueId>> outputAliases;
};

Aliasing findAliasing(const Inference& inference);

/// Places in an arena for each device, for the storages that nodes make. Two that are live in one step never overlap.
struct BufferPlan {
  /// One for each buffer. None for an input of the graph, whose memory is the caller's.
  std::vector<std::optional<int64_t>> offsets;
  /// This and the next are sums over the devices.
  int64_t arenaBytes = 0;
  /// The largest total of the planned buffers that are live together, which no plan can go below.
  int64_t peakBytes = 0;
  /// The size of each device's arena.
  std::vector<std::pair<Device, int64_t>> arenas = {};
};

/// Empty unless every size is a number. Throws InputError for an alignment below 1, and ShapeError on overflow.
std::optional<BufferPlan> planBuffers(const Liveness& liveness, int64_t alignment = 64);

}  // namespace metatrace
