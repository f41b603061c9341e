#pragma once

#include "host/segment.h"
#include "metatrace/cuda/ipc.h"

namespace metatrace::sharing {

struct SharedStorage::State {
  std::atomic<void*> data;
  size_t nbytes;
  Device device;
  /// Guards the move, and with it `owner` and `segment`.
  std::mutex mutex = {};
  std::shared_ptr<void> owner = nullptr;
  std::unique_ptr<Segment> segment = nullptr;
  /// Set for CUDA memory that came from another process.
  std::optional<cuda::IpcPlace> importedFrom = std::nullopt;

  /// These two need the mutex.
  bool needsMove() const { return !segment && nbytes > 0 && device.isCpu(); }
  /// Throws InputError if a move would leave another user of the memory behind.
  void checkSoleOwner() const;
};

/// Every storage of this process that is known to others, by its segment's key or its CUDA place.
SharedCache& knownStorages();

/// The storage that has the segment's key already, or a new one on it.
std::shared_ptr<SharedStorage> storageOn(std::unique_ptr<Segment> segment);

}  // namespace metatrace::sharing
