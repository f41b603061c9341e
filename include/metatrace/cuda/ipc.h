#pragma once

// Device memory and events for other processes, through CUDA's legacy IPC. The driver starts on first need. Each
// function throws Unsupported, with the reason, if that cannot be done or the driver fails. Any thread may call them.

#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>

namespace metatrace::cuda {

using IpcHandle = std::array<char, 64>;

/// A device's number means something only in one process, since CUDA_VISIBLE_DEVICES sets it. This is the same in all.
using DeviceUuid = std::array<char, 16>;
DeviceUuid uuidOf(int ordinal);
/// Its number here. Refuses a device that this process cannot see.
int deviceWith(const DeviceUuid& uuid);

/// A handle names a whole allocation, of which a storage may be any part.
struct IpcPlace {
  int device = 0;
  IpcHandle handle = {};
  uint64_t offset = 0;
};

/// Refuses managed memory, and that of expandable segments and stream-ordered pools, which have no such handle.
IpcPlace exportMemory(const void* pointer, size_t bytes);

/// The address of `bytes` that another process exported. The allocation is opened once, and closed with the last such
/// pointer. Each waits for the device's work as it goes. Throws InputError if the bytes are not inside the allocation.
std::shared_ptr<void> importMemory(const IpcPlace& place, size_t bytes);

class IpcEvent {
public:
  /// A new event that completes after the work that is now queued on `stream`.
  static std::shared_ptr<const IpcEvent> record(int device, uintptr_t stream);
  /// The exported event must outlive the result. One of this process's own is the original.
  static std::shared_ptr<const IpcEvent> open(int device, const IpcHandle& handle);

  int device() const { return device_; }
  const IpcHandle& handle() const { return handle_; }
  /// Later work on `stream` waits for the event. The host does not.
  void delay(uintptr_t stream) const;

private:
  struct State;

  int device_ = 0;
  IpcHandle handle_ = {};
  std::shared_ptr<State> state_;
};

/// Waits for the work that is queued on `stream`.
void synchronize(int device, uintptr_t stream);

}  // namespace metatrace::cuda
