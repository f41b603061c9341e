// Checkpoints of device tensors, against the double. The tensors' own addresses cannot be read.

#include "calls.h"
#include "data/device_copies.h"
#include "support/checkpoints.h"

#include <doctest/doctest.h>

#include <future>
#include <list>

using namespace metatrace;
using namespace metatrace::checkpoint;
using namespace metatrace::test;

namespace {

struct Gpu {
  Gpu() { doubleReset(); }
  ~Gpu() { CHECK(doubleLiveObjects() == liveBefore); }

  /// Counts up from `first`. Its contents are `hosts.back()`.
  TensorData tensor(const Ints& sizes, int32_t first = 0, int16_t device = 0) {
    TensorData data = hosts.emplace_back(counting(sizes, first));
    data.first = reinterpret_cast<void*>(uintptr_t{hosts.size()} << 56);
    data.device = {DeviceType::Cuda, device};
    doubleAllocate(data.first, 4 * Box::whole(sizes).volume(), device, CU_MEMORYTYPE_DEVICE, false);
    doubleBack(data.first, hosts.back().first);
    return data;
  }

  std::list<TensorData> hosts;
  size_t liveBefore = doubleLiveObjects();
};

/// For each tensor in the order in which it comes: its position, and how many copies had been issued by then.
std::string schedule(Gpu& gpu, std::initializer_list<int64_t> lengths, int64_t budget) {
  std::vector<TensorData> tensors;
  TensorLoader loader([&](size_t item) { return tensors[item]; }, budget);
  for (const int64_t length : lengths) {
    loader.add(tensors.size(), 4 * length);
    tensors.push_back(gpu.tensor({length}, static_cast<int32_t>(1000 * length)));
  }
  loader.start();
  loader.start();
  CHECK_THROWS_WITH(loader.add(0, 4), doctest::Contains("once loading has started"));
  std::string seen = std::to_string(callsOf("cuMemcpyDtoH"));
  while (const auto loaded = loader.next()) {
    const int64_t length = tensors[loaded->item].sizes[0];
    CHECK(elementsOf(loaded->data) == elementsOf(counting({length}, static_cast<int32_t>(1000 * length))));
    seen += " " + std::to_string(loaded->item) + ":" + std::to_string(callsOf("cuMemcpyDtoH"));
  }
  return seen;
}

}  // namespace

TEST_CASE_FIXTURE(Gpu, "F4: copies go smallest first, and stop being issued once the budget is reached") {
  // 40 and 80 bytes reach 100. Then 80 and 120, then 120 alone, then 4000, and then 8000.
  CHECK(schedule(*this, {2000, 10, 30, 1000, 20}, 100) == "2 1:3 4:3 2:4 3:5 0:5");
}

TEST_CASE_FIXTURE(Gpu, "F4: without copy-ahead, tensors are fetched one by one, in order") {
  CHECK(schedule(*this, {2000, 10, 30}, 0) == "0 0:1 1:2 2:3");
}

TEST_CASE_FIXTURE(Gpu, "pinned buffers are used again") {
  schedule(*this, {50, 50, 50, 50, 60, 60, 60, 60}, 1);
  CHECK(callsOf("cuMemHostAlloc") == 2);
}

TEST_CASE_FIXTURE(Gpu, "F4: a save sees the work that is queued on the caller's stream") {
  for (const int64_t copyAhead : {0, 64, 10'000'000}) {
    const Folder folder;
    const TensorData late = tensor({3});
    doubleEnqueue(
        0, nullptr, [](void* contents) { static_cast<int32_t*>(contents)[1] = 77; }, hosts.back().first);
    const Dict state = {{"late", Tensor::of(late)},
                        {"column", Tensor::of(tensor({3, 4}, 0, 1).narrowed({{0, 2}, {3, 1}}))},
                        {"empty", Tensor::of(tensor({0, 2}))},
                        {"host", Tensor::of(counting({2}, 5))}};
    save(state, folder, {.threads = 2, .copyAhead = copyAhead});
    const State loaded = loadAll(folder);
    CHECK(elementsOf(dataAt(loaded, "late")) == Elements{0, 77, 2});
    CHECK(elementsOf(dataAt(loaded, "column")) == Elements{2, 6, 10});
    CHECK(elementsOf(dataAt(loaded, "host")) == Elements{5, 6});
  }
}

TEST_CASE_FIXTURE(Gpu, "F4: a thread that writes sees the work on another's per-thread default stream") {
  const Folder folder;
  TensorData late = tensor({2}, 0, 1);
  late.stream = reinterpret_cast<uintptr_t>(CU_STREAM_PER_THREAD);
  doubleEnqueue(
      1, CU_STREAM_PER_THREAD, [](void* contents) { *static_cast<int32_t*>(contents) = 77; }, hosts.back().first);
  std::async(std::launch::async, [&] { save(Dict{{"late", Tensor::of(late)}}, folder); }).get();
  CHECK(elementsOf(dataAt(loadAll(folder), "late")) == Elements{77, 1});
}

TEST_CASE_FIXTURE(Gpu, "a tensor that names no device is on the one that the driver names, and never on a guess") {
  const Folder folder;
  TensorData late = tensor({2}, 0, 2);
  late.device.index = -1;
  doubleEnqueue(
      2, nullptr, [](void* contents) { *static_cast<int32_t*>(contents) = 77; }, hosts.back().first);
  const Dict state = {{"late", Tensor::of(late)}};
  save(state, folder);
  CHECK(elementsOf(dataAt(loadAll(folder), "late")) == Elements{77, 1});
  doubleFree(late.first);
  CHECK_THROWS_WITH_AS(save(state, folder), doctest::Contains("names no device"), Unsupported);
}

TEST_CASE_FIXTURE(Gpu, "F4: an asynchronous save has its copy before it returns") {
  const Folder folder;
  std::future<bool> saving = saveAsync(Dict{{"w", Tensor::of(tensor({3}))}}, folder);
  static_cast<int32_t*>(hosts.back().first)[0] = -1;
  saving.get();
  CHECK(elementsOf(dataAt(loadAll(folder), "w")) == Elements{0, 1, 2});
}

TEST_CASE_FIXTURE(Gpu, "F7: a failure of the driver fails the save, and leaves no file") {
  for (const char* function : {"cuDevicePrimaryCtxRetain", "cuStreamCreate", "cuEventCreate", "cuEventRecord",
                               "cuStreamWaitEvent", "cuMemHostAlloc", "cuMemcpyDtoHAsync", "cuEventSynchronize"}) {
    CAPTURE(function);
    doubleReset();
    const Folder folder;
    doubleFail(function, CUDA_ERROR_DEINITIALIZED);
    CHECK_THROWS_WITH_AS(save(Dict{{"a", Tensor::of(tensor({3}))}, {"b", Tensor::of(tensor({4}))}}, folder),
                         doctest::Contains("shutting down"), Unsupported);
    CHECK(folder.names().empty());
  }
}

TEST_CASE_FIXTURE(Gpu, "a load fills device tensors, and leaves what lies between their elements") {
  const Folder folder;
  save(Dict{{"a", Tensor::of(counting({2, 2}, 10))}, {"b", Tensor::of(counting({2, 2}, 20))}}, folder);
  State state = Dict{{"a", Tensor::of(tensor({2, 2}))}, {"b", Tensor::of(tensor({2, 3}).narrowed({{0, 1}, {2, 2}}))}};
  Checkpoint(folder).load(state);
  CHECK(elementsOf(hosts.front()) == Elements{10, 11, 12, 13});
  CHECK(elementsOf(hosts.back()) == Elements{0, 20, 21, 3, 22, 23});
}
