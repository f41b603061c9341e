#pragma once

// Copies between a device and the host. Each function throws Unsupported, with the reason, if this build has no CUDA
// Toolkit, the machine has no driver or no such device, or the driver fails.

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>

namespace metatrace::cuda {

/// Whether this build has the CUDA Toolkit. It says nothing of the machine.
bool isBuiltIn();

/// A stream of its own in a device's primary context, which is the one that the CUDA runtime uses. It leaves the
/// thread's current context as it finds it. Use it from one thread at a time.
class CopyStream {
public:
  /// Returns once a copy is complete.
  using Wait = std::function<void()>;

  explicit CopyStream(int device);
  CopyStream(const CopyStream&) = delete;
  CopyStream& operator=(const CopyStream&) = delete;
  /// Waits for its copies.
  ~CopyStream();

  /// Page-locked host memory, which a copy needs if it is not to block. It may outlive the stream.
  std::shared_ptr<char> pinned(size_t bytes);

  /// Later copies wait for the work that is now queued on `stream`, a `cudaStream_t`. The host does not wait.
  /// `cudaStreamPerThread` stands for every thread's.
  void follow(uintptr_t stream);
  [[nodiscard]] Wait toHost(void* host, const void* device, size_t bytes);
  [[nodiscard]] Wait toDevice(void* device, const void* host, size_t bytes);

private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace metatrace::cuda
