#pragma once

#include "metatrace/analysis/liveness.h"

namespace metatrace {

/// Formulas, exact wherever the inference's guards and layout guards hold.
struct Memory {
  Liveness liveness;
  /// Of parameters, buffers and constants.
  SymInt weightBytes;
  /// The largest total of live storages. While a node runs, its inputs and its outputs are both live.
  SymInt peakBytes;
  /// A size depends on data or grows, and the peak takes it at its largest.
  bool isUpperBound = false;
  /// Every value was inferred. If not, the peak may be wrong either way.
  bool isComplete = true;
  /// What the figures leave out, a phrase each.
  std::vector<std::string> notCounted = {};
};

Memory estimateMemory(const Inference& inference, const MemoryOptions& options = {});

struct Flops {
  SymInt total;
  /// Each top-level node that has any, with those of its subgraphs.
  std::vector<std::pair<NodeId, SymInt>> byNode;
  bool isUpperBound = false;
  std::vector<std::string> notCounted = {};
};

/// Matrix products, convolutions and attention, as `torch.utils.flop_counter` counts them. See `docs/memory.md`.
Flops countFlops(const Inference& inference);

/// What fills the peak at the example sizes, which are the sizes themselves where all are fixed.
struct PeakBreakdown {
  struct Share {
    std::string_view module;
    int64_t bytes = 0;
    int64_t flops = 0;
  };

  /// An index into `Liveness::steps`. The first at which the peak is reached.
  uint32_t step = 0;
  int64_t bytes = 0;
  /// The live buffers' indices with their bytes, from the largest down.
  std::vector<std::pair<size_t, int64_t>> buffers = {};
  std::map<MemoryKind, int64_t> byKind = {};
  /// Sorted by path. A module's share leaves out those of the modules inside it.
  std::vector<Share> byModule = {};
};

/// Throws ShapeError if the peak overflows 64 bits.
PeakBreakdown breakDownPeak(const Inference& inference, const Memory& memory, const Flops& flops);

}  // namespace metatrace
