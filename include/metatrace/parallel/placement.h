#pragma once

// Each thread's current device and streams, which replicas inherit.

#include "metatrace/tensor/device.h"

#include <memory>
#include <vector>

namespace metatrace::parallel {

struct Placement {
  std::optional<Device> device = std::nullopt;
  /// A `cudaStream_t` for each CUDA device, by index. One that is absent is the default stream.
  std::vector<uintptr_t> streams = {};
  /// Devices are only names, as for meta tensors, so they need not exist and CUDA is left alone.
  bool isFake = false;

  uintptr_t streamOf(int index) const { return index >= 0 && index < std::ssize(streams) ? streams[index] : 0; }
};

const Placement& currentPlacement();

/// Sets this thread's placement, and restores the earlier one when it ends. A real CUDA device becomes current for CUDA
/// too, or it throws Unsupported.
class PlacementScope {
public:
  explicit PlacementScope(Placement placement);
  PlacementScope(const PlacementScope&) = delete;
  PlacementScope& operator=(const PlacementScope&) = delete;
  ~PlacementScope();

private:
  std::shared_ptr<void> context_;
  Placement earlier_;
};

}  // namespace metatrace::parallel
