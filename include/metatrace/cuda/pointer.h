#pragma once

// Questions to the CUDA driver about raw pointers. None reads or copies memory, creates a context, launches a kernel or
// waits for the device. The first one loads and starts the driver, after which a forked child cannot use CUDA.
// Any thread may ask.
//
// Each throws Unsupported, with the reason, where it cannot answer: this build has no CUDA Toolkit, the machine has no
// driver or no device, or the driver fails.

#include <cstddef>
#include <cstdint>
#include <optional>

namespace metatrace::cuda {

enum class MemoryKind : uint8_t {
  Device,
  /// Moves between the host and the devices on demand.
  Managed,
  /// Page-locked host memory that CUDA allocated or registered.
  PinnedHost,
};

/// What one call to CUDA allocated, reserved or registered. Caching allocators split an allocation among unrelated
/// storages, so two pointers into one need not share anything.
struct Allocation {
  MemoryKind kind = MemoryKind::Device;
  /// The `N` of `cuda:N`. For managed and pinned memory, the device that was current when it was allocated.
  int device = 0;
  /// The address range. Where addresses were reserved ahead, part of it may have no memory behind it.
  uintptr_t start = 0;
  size_t bytes = 0;
  /// Never used again in this process, unlike the addresses.
  uint64_t id = 0;

  bool operator==(const Allocation&) const = default;
};

/// The allocation that `pointer` points into. Empty if CUDA knows of none: ordinary host memory, freed memory or null.
[[nodiscard]] std::optional<Allocation> findAllocation(const void* pointer);

}  // namespace metatrace::cuda
