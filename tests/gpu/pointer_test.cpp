// lib/cuda on a real device. The memory comes from the CUDA runtime, which the room itself doesn't use.

#include "metatrace/cuda/pointer.h"

#include <dlfcn.h>

#include <chrono>
#include <semaphore>
#include <thread>
#include <vector>

#include "gpu.h"
#include "metatrace/support/errors.h"

using namespace metatrace;
using namespace metatrace::cuda;

constexpr size_t bytes = size_t{4} << 20;

static void checkAllocation(void* start, MemoryKind kind, int device) {
  for (size_t inside : {size_t{0}, bytes / 2, bytes - 1}) {
    CAPTURE(inside);
    Allocation found = findAllocation(static_cast<char*>(start) + inside).value();
    CHECK(found.kind == kind);
    CHECK(found.device == device);
    CHECK(found.start == reinterpret_cast<uintptr_t>(start));
    CHECK(found.bytes == bytes);
  }
}

TEST_CASE("without a GPU, a query says why" * doctest::skip(deviceCount() > 0)) {
  MESSAGE("skipped: no GPU");
  CHECK_THROWS_WITH_AS((void)findAllocation(nullptr), doctest::Contains("CUDA driver"), Unsupported);
}

GPU_TEST_CASE("device memory is found on every device, whichever is current") {
  for (int device = 0; device < deviceCount(); ++device) {
    void* memory = nullptr;
    CUDA(cudaSetDevice(device));
    CUDA(cudaMalloc(&memory, bytes));
    CUDA(cudaSetDevice(0));
    checkAllocation(memory, MemoryKind::Device, device);
    CUDA(cudaFree(memory));
  }
}

GPU_TEST_CASE("managed and pinned memory are told from device memory") {
  void* managed = nullptr;
  void* pinned = nullptr;
  CUDA(cudaMallocManaged(&managed, bytes));
  CUDA(cudaMallocHost(&pinned, bytes));
  checkAllocation(managed, MemoryKind::Managed, 0);
  checkAllocation(pinned, MemoryKind::PinnedHost, 0);
  CUDA(cudaFree(managed));
  CUDA(cudaFreeHost(pinned));
}

GPU_TEST_CASE("memory from a stream's pool is found") {
  void* memory = nullptr;
  CUDA(cudaMallocAsync(&memory, bytes, nullptr));
  CUDA(cudaDeviceSynchronize());
  CHECK(findAllocation(memory).value().kind == MemoryKind::Device);
  CUDA(cudaFree(memory));
}

GPU_TEST_CASE("ordinary host memory has an allocation only while it is registered") {
  std::vector<char> host(bytes);
  CHECK(!findAllocation(nullptr));
  CHECK(!findAllocation(host.data()));
  CUDA(cudaHostRegister(host.data(), bytes, cudaHostRegisterDefault));
  CHECK(findAllocation(host.data()).value().kind == MemoryKind::PinnedHost);
  CUDA(cudaHostUnregister(host.data()));
  CHECK(!findAllocation(host.data()));
}

GPU_TEST_CASE("freed memory has no allocation, and its id is not used again") {
  void* memory = nullptr;
  CUDA(cudaMalloc(&memory, bytes));
  uint64_t first = findAllocation(memory).value().id;
  CUDA(cudaFree(memory));
  CHECK(!findAllocation(memory));
  CUDA(cudaMalloc(&memory, bytes));
  CHECK(findAllocation(memory).value().id != first);
  CUDA(cudaFree(memory));
}

GPU_TEST_CASE("a query returns while the device is busy") {
  void* memory = nullptr;
  CUDA(cudaMalloc(&memory, bytes));
  // The wait has a limit so that a query that does synchronise fails rather than hangs.
  static std::binary_semaphore answered(0);
  auto holdStream = [](void*) { (void)answered.try_acquire_for(std::chrono::seconds(20)); };
  CUDA(cudaLaunchHostFunc(nullptr, holdStream, nullptr));
  checkAllocation(memory, MemoryKind::Device, 0);
  CHECK(cudaStreamQuery(nullptr) == cudaErrorNotReady);
  answered.release();
  CUDA(cudaFree(memory));
}

GPU_TEST_CASE("a query needs no context, and leaves none") {
  void* memory = nullptr;
  CUDA(cudaMalloc(&memory, bytes));
  auto currentContext = reinterpret_cast<int (*)(void**)>(dlsym(dlopen("libcuda.so.1", RTLD_NOW), "cuCtxGetCurrent"));
  std::jthread([&] {
    checkAllocation(memory, MemoryKind::Device, 0);
    void* context = &context;
    CHECK(currentContext(&context) == 0);
    CHECK(context == nullptr);
  }).join();
  CUDA(cudaFree(memory));
}
