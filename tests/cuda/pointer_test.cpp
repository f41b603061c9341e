#include "metatrace/cuda/pointer.h"

#include <doctest/doctest.h>
#include <sys/mman.h>

#include <string>
#include <thread>
#include <vector>

#include "double/double.h"
#include "metatrace/convert/array_interface.h"
#include "metatrace/support/errors.h"

using namespace metatrace;
using namespace metatrace::cuda;

namespace {

/// A fresh double, and addresses to allocate from. Touching one of them is a crash.
struct Machine {
  static constexpr size_t size = size_t{8} << 30;
  char* memory = static_cast<char*>(mmap(nullptr, size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));

  Machine() {
    REQUIRE(static_cast<void*>(memory) != MAP_FAILED);
    doubleReset();
  }
  ~Machine() { munmap(memory, size); }

  unsigned long long allocateOn(int device, size_t offset, size_t bytes) const {
    return doubleAllocate(memory + offset, bytes, device, CU_MEMORYTYPE_DEVICE, false);
  }
};

}  // namespace

TEST_CASE_FIXTURE(Machine, "every pointer into an allocation finds it, whatever its kind and device") {
  const struct {
    std::string why;
    size_t offset, bytes;
    int device;
    CUmemorytype type;
    bool managed;
    MemoryKind expected;
  } cases[] = {
      {"one byte", 0, 1, 0, CU_MEMORYTYPE_DEVICE, false, MemoryKind::Device},
      {"its neighbour on another device", 1, 511, 7, CU_MEMORYTYPE_DEVICE, false, MemoryKind::Device},
      {"managed", 512, 512, 1, CU_MEMORYTYPE_DEVICE, true, MemoryKind::Managed},
      {"managed, called host memory", 1024, 512, 1, CU_MEMORYTYPE_HOST, true, MemoryKind::Managed},
      {"pinned", 2048, 512, 2, CU_MEMORYTYPE_HOST, false, MemoryKind::PinnedHost},
      {"past 32 bits", 4096, size_t{5} << 30, 3, CU_MEMORYTYPE_DEVICE, false, MemoryKind::Device},
  };
  for (const auto& c : cases) {
    CAPTURE(c.why);
    char* start = memory + c.offset;
    uint64_t id = doubleAllocate(start, c.bytes, c.device, c.type, c.managed);
    Allocation expected{c.expected, c.device, reinterpret_cast<uintptr_t>(start), c.bytes, id};
    for (size_t inside : {size_t{0}, c.bytes / 2, c.bytes - 1}) CHECK(findAllocation(start + inside) == expected);
  }
}

TEST_CASE_FIXTURE(Machine, "other pointers have no allocation") {
  allocateOn(0, 64, 64);
  int onStack = 0;
  CHECK(!findAllocation(nullptr));
  CHECK(!findAllocation(&onStack));
  CHECK(!findAllocation(memory + 63));
  CHECK(!findAllocation(memory + 128));
}

TEST_CASE_FIXTURE(Machine, "an address that is used again is another allocation") {
  uint64_t first = allocateOn(0, 0, 64);
  CHECK(findAllocation(memory).value().id == first);
  doubleFree(memory);
  CHECK(!findAllocation(memory));
  uint64_t second = allocateOn(1, 0, 64);
  CHECK(findAllocation(memory).value().id == second);
  CHECK(findAllocation(memory).value().device == 1);
}

TEST_CASE_FIXTURE(Machine, "once the driver has started, a query is one call that only reads attributes") {
  CHECK(!findAllocation(memory));
  doubleReset();
  allocateOn(0, 0, 64);
  CHECK(findAllocation(memory));
  CHECK(std::string(doubleCalls()) == "cuPointerGetAttributes ");
}

TEST_CASE_FIXTURE(Machine, "a query that fails is an error, never host memory") {
  const struct {
    CUresult error;
    std::string reason;
  } cases[] = {
      {CUDA_ERROR_DEINITIALIZED, "shutting down (CUDA_ERROR_DEINITIALIZED)"},
      {CUDA_ERROR_INVALID_CONTEXT, "bad context (CUDA_ERROR_INVALID_CONTEXT)"},
      {CUDA_ERROR_UNKNOWN, "error 999"},
  };
  for (const auto& c : cases) {
    doubleFail("cuPointerGetAttributes", c.error);
    std::string message = "the CUDA driver could not describe a pointer: " + c.reason;
    CHECK_THROWS_WITH_AS((void)findAllocation(memory), message.c_str(), Unsupported);
  }
}

TEST_CASE_FIXTURE(Machine, "an empty array's pointer names no device") {
  allocateOn(2, 0, 64);
  const auto pointer = reinterpret_cast<uintptr_t>(memory);
  CHECK(toString(describeCudaArray({.pointer = pointer, .sizes = {1}}).device) == "cuda:2");
  CHECK(toString(describeCudaArray({.pointer = pointer, .sizes = {0}}).device) == "cuda");
}

TEST_CASE_FIXTURE(Machine, "threads ask at once") {
  constexpr int devices = 4;
  for (int device = 0; device < devices; ++device) allocateOn(device, device, 1);
  int found[devices] = {};
  std::vector<std::jthread> threads(devices);
  for (int device = 0; device < devices; ++device)
    threads[device] = std::jthread([&, device] { found[device] = findAllocation(memory + device).value().device; });
  threads.clear();
  for (int device = 0; device < devices; ++device) CHECK(found[device] == device);
}
