// Checkpoints of tensors on a real device.

#include "gpu.h"
#include "support/checkpoints.h"

#include <chrono>
#include <thread>

using namespace metatrace;
using namespace metatrace::checkpoint;
using namespace metatrace::test;

/// Filled with -1.
static TensorData onDevice(const Ints& sizes, int device) {
  TensorData data = counting(sizes);
  const size_t length = 4 * Box::whole(sizes).volume();
  CUDA(cudaSetDevice(device));
  CUDA(cudaMalloc(&data.first, length));
  CUDA(cudaMemset(data.first, -1, length));
  CUDA(cudaDeviceSynchronize());
  data.owner = std::shared_ptr<void>(data.first, cudaFree);
  data.device = {DeviceType::Cuda, static_cast<int16_t>(device)};
  return data;
}

GPU_TEST_CASE("a save waits for the caller's stream, and a load puts the tensors back") {
  for (const int64_t copyAhead : {0, 1'000'000, 1'000'000'000})
    for (int device = 0; device < deviceCount(); ++device) {
      CAPTURE(copyAhead);
      const Folder folder;
      Dict state;
      Dict back;
      for (const int64_t rows : {4096, 1, 300, 300, 17}) {
        state.emplace_back("t" + std::to_string(state.size()), Tensor::of(onDevice({rows, 1024}, device)));
        back.emplace_back(state.back().first, Tensor::of(onDevice({rows, 1024}, device)));
      }
      cudaStream_t stream = nullptr;
      CUDA(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
      CUDA(cudaLaunchHostFunc(
          stream, [](void*) { std::this_thread::sleep_for(std::chrono::milliseconds(200)); }, nullptr));
      for (auto& [key, value] : state) {
        TensorData& data = std::get<Tensor>(value).shards[0].data;
        data.stream = reinterpret_cast<uintptr_t>(stream);
        CUDA(cudaMemsetAsync(data.first, key[1], 4096 * data.sizes[0], stream));
      }
      save(state, folder, {.threads = 2, .copyAhead = copyAhead});

      State loaded = back;
      Checkpoint(folder).load(loaded);
      for (const auto& [key, value] : back) {
        const TensorData& data = dataAt(loaded, key);
        Elements elements(1024 * data.sizes[0]);
        CUDA(cudaMemcpy(elements.data(), data.first, 4 * elements.size(), cudaMemcpyDeviceToHost));
        CHECK(elements == Elements(elements.size(), 0x01010101 * key[1]));
      }
      CUDA(cudaStreamDestroy(stream));
    }
}
