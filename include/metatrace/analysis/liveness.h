#pragma once

// Which storages a graph needs, and from when until when.

#include "metatrace/graph/propagate.h"

namespace metatrace {

/// CUDA's caching allocator rounds each storage up to a multiple of this many bytes.
constexpr int64_t kCudaRounding = 512;

struct MemoryOptions {
  /// Also count what lives only inside a subgraph.
  bool countsSubgraphs = false;
  /// Round each storage up to a multiple of this many bytes.
  int64_t rounding = 1;
  /// Count only the storages there.
  std::optional<Device> device = std::nullopt;
};

enum class MemoryKind : uint8_t { Weights, Inputs, Activations, Gradients, OptimizerState };

/// `weights`, `inputs`, `activations`, `gradients` or `optimizer_state`.
std::string_view name(MemoryKind kind);

/// One storage.
struct Buffer {
  /// The values that share it, of which the first made it.
  std::vector<ValueId> values;
  /// The node that made it, or kNoId for an input of the graph.
  NodeId node = kNoId;
  /// Where it belongs. A weight has its module and no line.
  Location location = {};
  /// Where it depends on data or grows, an upper bound if there is one.
  SymInt bytes = 0;
  bool isUpperBound = false;
  MemoryKind kind = MemoryKind::Activations;
  /// The steps in which it is live, inclusive.
  uint32_t first = 0;
  uint32_t last = 0;

  bool isLiveAt(uint32_t step) const { return first <= step && step <= last; }
};

struct Liveness {
  /// The nodes in the order in which they run. A subgraph's, if they count, come before the node that holds it.
  std::vector<NodeId> steps;
  /// In order of their first steps.
  std::vector<Buffer> buffers;
};

/// A value lives until its last use, or in a trace until the program dropped it. Inputs and outputs stay.
/// Throws InputError for a rounding below 1, or a device that holds no storage.
Liveness findLiveness(const Inference& inference, const MemoryOptions& options = {});

}  // namespace metatrace
