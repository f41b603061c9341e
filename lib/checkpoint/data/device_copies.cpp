#include "data/device_copies.h"

#include "data/elements.h"
#include "metatrace/cuda/pointer.h"

#include <llvm/ADT/STLExtras.h>

#include <algorithm>
#include <bit>
#include <mutex>
#include <utility>

namespace metatrace::checkpoint {

static size_t bytesSpanned(const TensorData& tensor) {
  return elementsSpanned(tensor.sizes, tensor.strides) * itemSize(tensor.dtype);
}

static int cudaDeviceOf(const TensorData& tensor) {
  if (tensor.device.index >= 0) return tensor.device.index;
  if (const std::optional<cuda::Allocation> found = cuda::findAllocation(tensor.first)) return found->device;
  throw Unsupported("a CUDA tensor names no device, and CUDA knows of no memory at its address");
}

cuda::CopyStream& CopyStreams::after(const TensorData& tensor) {
  const int device = cudaDeviceOf(tensor);
  cuda::CopyStream& stream = streams_.try_emplace(device, device).first->second;
  stream.follow(tensor.stream);
  return stream;
}

void TensorLoader::add(size_t item, int64_t bytes) {
  if (hasStarted_) throw Error("a tensor cannot be added once loading has started");
  waiting_.emplace_back(bytes, item);
}

void TensorLoader::start() {
  if (std::exchange(hasStarted_, true) || budget_ <= 0) return;
  llvm::sort(waiting_);
  refill();
}

void TensorLoader::refill() {
  while (!waiting_.empty() && bytesInFlight_ < budget_) issue();
}

/// Pinning is slow and unpinning waits for the device, so buffers are used again, and their sizes are rounded up.
TensorLoader::Buffer TensorLoader::takeBuffer(cuda::CopyStream& stream, size_t bytes) {
  constexpr size_t kCoarsestStep = size_t{1} << 26;
  llvm::erase_if(spare_, [&](const Buffer& buffer) { return buffer.bytes < bytes; });
  if (spare_.empty()) {
    bytes = std::min(std::bit_ceil(bytes), (bytes + kCoarsestStep - 1) / kCoarsestStep * kCoarsestStep);
    return {stream.pinned(bytes), bytes};
  }
  Buffer buffer = std::move(spare_.back());
  spare_.pop_back();
  return buffer;
}

void TensorLoader::issue() {
  const auto [bytes, item] = waiting_.front();
  waiting_.pop_front();
  Flight& flight = flights_.emplace_back(Flight{{item, dataOf_(item)}, bytes});
  TensorData& data = flight.loaded.data;
  if (data.device.isCuda() && bytes > 0) {
    flight.bytes = static_cast<int64_t>(bytesSpanned(data));
    cuda::CopyStream& stream = streams_.after(data);
    flight.buffer = takeBuffer(stream, flight.bytes);
    flight.wait = stream.toHost(flight.buffer.memory.get(), data.first, flight.bytes);
    data.first = flight.buffer.memory.get();
  }
  data.device = {};
  bytesInFlight_ += flight.bytes;
}

std::optional<TensorLoader::Loaded> TensorLoader::next() {
  start();
  if (handedOver_.memory) spare_.push_back(std::exchange(handedOver_, {}));
  if (flights_.empty() && waiting_.empty()) return std::nullopt;
  if (flights_.empty()) issue();
  if (flights_.front().wait) flights_.front().wait();
  Flight flight = std::move(flights_.front());
  flights_.pop_front();
  bytesInFlight_ -= flight.bytes;
  handedOver_ = std::move(flight.buffer);
  refill();
  return std::move(flight.loaded);
}

void fillThroughHost(const TensorData& target, const std::function<void(const TensorData&)>& fill) {
  const size_t span = bytesSpanned(target);
  if (!target.device.isCuda() || span == 0) return fill(target);
  const std::unique_ptr<char[]> memory(new char[span]);
  TensorData host = target;
  host.first = memory.get();
  host.device = {};

  // The gaps are carried there and back, and another thread may be filling them.
  static std::mutex gaps;
  std::unique_lock lock(gaps, std::defer_lock);
  CopyStreams streams;
  cuda::CopyStream& stream = streams.after(target);
  if (!isPlain(target)) {
    lock.lock();
    stream.toHost(memory.get(), target.first, span)();
  }
  fill(host);
  stream.toDevice(target.first, memory.get(), span)();
}

}  // namespace metatrace::checkpoint
