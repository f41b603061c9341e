#pragma once

// Tensors between CUDA devices and the host. No kernel is launched, so a tensor with gaps is copied with them.

#include "metatrace/checkpoint/state.h"
#include "metatrace/cuda/copy_stream.h"

#include <deque>
#include <map>

namespace metatrace::checkpoint {

/// A stream for each device that is met.
class CopyStreams {
public:
  /// Its next copies wait for the work on the tensor's own stream.
  cuda::CopyStream& after(const TensorData& tensor);

private:
  std::map<int, cuda::CopyStream> streams_;
};

/// Brings tensors to the host for one writing thread.
///
/// With a budget of 0, each is fetched when its turn comes, in the order given. Otherwise they go smallest first, and
/// copies are issued until those that have not been handed over reach the budget, so that they overlap the writing.
class TensorLoader {
public:
  struct Loaded {
    size_t item;
    /// On the host and complete. It is valid until the next call of `next`.
    TensorData data;
  };

  TensorLoader(std::function<TensorData(size_t)> dataOf, int64_t budget)
      : dataOf_(std::move(dataOf)), budget_(budget) {}

  /// Throws Error after the start.
  void add(size_t item, int64_t bytes);
  /// A second call does nothing. `next` starts if need be.
  void start();
  std::optional<Loaded> next();

private:
  struct Buffer {
    std::shared_ptr<char> memory = nullptr;
    size_t bytes = 0;
  };
  struct Flight {
    Loaded loaded;
    int64_t bytes = 0;
    Buffer buffer = {};
    cuda::CopyStream::Wait wait = nullptr;
  };

  void issue();
  void refill();
  Buffer takeBuffer(cuda::CopyStream& stream, size_t bytes);

  std::function<TensorData(size_t)> dataOf_;
  int64_t budget_;
  bool hasStarted_ = false;
  /// Sizes and items.
  std::deque<std::pair<int64_t, size_t>> waiting_;
  std::deque<Flight> flights_;
  int64_t bytesInFlight_ = 0;
  Buffer handedOver_;
  std::vector<Buffer> spare_;
  /// Last, so that it waits for the copies before their memory goes.
  CopyStreams streams_;
};

/// Lets `fill` write a tensor that may be on a device, through memory on the host. Returns once it is there.
void fillThroughHost(const TensorData& target, const std::function<void(const TensorData&)>& fill);

}  // namespace metatrace::checkpoint
