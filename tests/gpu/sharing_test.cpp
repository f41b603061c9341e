// CUDA IPC between two processes on a real device. The second is this program again, since a fork could not use CUDA.

#include "gpu.h"
#include "metatrace/parallel/apply.h"
#include "support/processes.h"

#include <chrono>
#include <thread>

using namespace metatrace;
using namespace metatrace::sharing;
using namespace metatrace::test;

static int32_t fetch(const void* device) {
  int32_t value = 0;
  CUDA(cudaMemcpy(&value, device, sizeof(value), cudaMemcpyDeviceToHost));
  return value;
}

TEST_CASE("the receiver" * doctest::skip()) {
  const Tensor tensor = receiveTensor(STDIN_FILENO);
  CHECK(fetch(intsOf(tensor)) == 0x07070707);
  CUDA(cudaMemset(intsOf(tensor), 9, 4));
  send(STDIN_FILENO, {tensor});
  waitOn(STDIN_FILENO);
  CHECK(releaseLent() == 0);
}

GPU_TEST_CASE("another process sees queued writes, writes back, and returns the original") {
  Child child([](int socket) {
    ::dup2(socket, STDIN_FILENO);
    ::execl("/proc/self/exe", "gpu_test", "--no-skip", "--test-case=the receiver", nullptr);
    EXPECT(false);
  });
  char* memory = nullptr;
  CUDA(cudaSetDevice(0));
  CUDA(cudaMalloc(reinterpret_cast<void**>(&memory), 4 << 20));
  const Tensor tensor = vectorOn(SharedStorage::adopt(memory + 4096, 512, {DeviceType::Cuda, 0}, {memory, cudaFree}));
  CUDA(cudaLaunchHostFunc(
      nullptr, [](void*) { std::this_thread::sleep_for(std::chrono::seconds(3)); }, nullptr));
  CUDA(cudaMemsetAsync(memory + 4096, 7, 512, nullptr));
  send(child.socket(), {tensor});
  CHECK(receiveTensor(child.socket()).storage == tensor.storage);
  CHECK(fetch(memory + 4096) == 0x09090909);
  signalTo(child.socket());
  child.join();
  CHECK(releaseLent() == 0);
}

GPU_TEST_CASE("managed and pooled memory is refused") {
  void* managed = nullptr;
  void* pooled = nullptr;
  CUDA(cudaMallocManaged(&managed, 512));
  CUDA(cudaMallocAsync(&pooled, 512, nullptr));
  for (void* memory : {managed, pooled})
    CHECK_THROWS_AS(pack({vectorOn(SharedStorage::adopt(memory, 512, {DeviceType::Cuda, 0}, {memory, cudaFree}))}),
                    Unsupported);
}

GPU_TEST_CASE("a replica's device is the runtime's current one") {
  std::vector<int> indices(size_t{2} * deviceCount());
  std::vector<std::optional<Device>> devices(indices.size());
  for (int i = 0; i < 2 * deviceCount(); ++i) {
    indices[i] = i % deviceCount();
    devices[i] = Device{DeviceType::Cuda, static_cast<int16_t>(indices[i])};
  }
  auto current = [](int) {
    int device = -1;
    cudaGetDevice(&device);
    return device;
  };
  CHECK(parallel::parallelApply(std::vector(indices.size(), current), indices, devices) == indices);
}
