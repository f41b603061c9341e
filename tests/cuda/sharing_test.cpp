// CUDA storages between real processes, and replicas on devices, against the double.

#include "calls.h"
#include "metatrace/parallel/apply.h"
#include "support/processes.h"

#include <sys/mman.h>

using namespace metatrace;
using namespace metatrace::sharing;
using namespace metatrace::test;
using doctest::Contains;

namespace {

/// One allocation of cuda:1, whose contents a child sees too if it is forked later.
struct Lender {
  static constexpr size_t kBytes = 4096;

  Lender() {
    doubleReset();
    doubleAllocate(start, kBytes, 1, CU_MEMORYTYPE_DEVICE, false);
    doubleBack(start, contents);
  }
  ~Lender() {
    CHECK(releaseLent() == 0);
    CHECK(doubleLiveObjects() == liveBefore);
    ::munmap(contents, kBytes);
  }

  Tensor part(size_t offset, std::shared_ptr<void> owner = nullptr) {
    return vectorOn(SharedStorage::adopt(start + offset, 512, {DeviceType::Cuda, 1}, std::move(owner)));
  }

  char* start = reinterpret_cast<char*>(uintptr_t{1} << 56);
  int32_t* contents =
      static_cast<int32_t*>(::mmap(nullptr, kBytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0));
  size_t liveBefore = doubleLiveObjects();
};

int32_t& firstOf(const Tensor& tensor) { return *static_cast<int32_t*>(doubleContents(intsOf(tensor))); }

bool isRefused(int socket, std::string_view reason) {
  try {
    receive(socket);
    return false;
  } catch (const Unsupported& error) {
    return std::string_view(error.what()).find(reason) != std::string_view::npos;
  }
}

}  // namespace

TEST_CASE_FIXTURE(Lender, "S11, S12: storages of one allocation share a handle, which is opened once, and come home") {
  Child child([&](int socket) {
    std::optional<Tensor> first = receiveTensor(socket);
    std::optional<Tensor> second = receiveTensor(socket);
    EXPECT(first->storage != second->storage && second->storage->data() != start + 1024);
    EXPECT(intsOf(*second) - intsOf(*first) == 256 + 3 && toString(second->storage->device()) == "cuda:1");
    EXPECT(callsOf("cuIpcOpenMemHandle") == 1);
    firstOf(*second) = 42;
    send(socket, {*second});
    waitOn(socket);
    second.reset();
    EXPECT(releaseLent() == 0 && callsOf("cuIpcCloseMemHandle") == 0);
    first.reset();
    EXPECT(callsOf("cuIpcCloseMemHandle") == 1);
  });
  Tensor second = part(1024);
  second.offset = 3;
  second.sizes = {2};
  send(child.socket(), {part(0)});
  send(child.socket(), {second});
  CHECK(receiveTensor(child.socket()).storage == second.storage);
  CHECK((contents[256 + 3] == 42 && callsOf("cuIpcOpenMemHandle") == 0));
  signalTo(child.socket());
}

TEST_CASE_FIXTURE(Lender, "S11: a reused address is another storage, and an empty one needs no driver") {
  Child child([](int socket) {
    const Tensor old = receiveTensor(socket);
    EXPECT(receiveTensor(socket).storage != old.storage);
    doubleReset();
    EXPECT(receiveTensor(socket).storage->device().isCuda() && std::string_view(doubleCalls()).empty());
  });
  send(child.socket(), {part(0)});
  doubleAllocate(start, kBytes, 1, CU_MEMORYTYPE_DEVICE, false);
  send(child.socket(), {part(0)});
  send(child.socket(), {vectorOn(SharedStorage::adopt(nullptr, 0, {DeviceType::Cuda, 1}))});
  CHECK(callsOf("cuIpcGetMemHandle") == 2);
}

TEST_CASE_FIXTURE(Lender, "S11: a storage arrives on its own device, whatever number the receiver has for that") {
  Child child([](int socket) {
    doubleHideDevices(2);
    EXPECT(isRefused(socket, "not visible"));
    doubleHideDevices(1);
    const Tensor tensor = receiveTensor(socket);
    EXPECT(toString(tensor.storage->device()) == "cuda:0");
    const auto event = std::get<std::shared_ptr<const cuda::IpcEvent>>(receive(socket).at(0));
    EXPECT(event->device() == 0);
    send(socket, {tensor});
    waitOn(socket);
    releaseLent();
  });
  const Tensor tensor = part(0);
  send(child.socket(), {tensor});
  send(child.socket(), {tensor});
  send(child.socket(), {cuda::IpcEvent::record(1, 0)});
  CHECK(receiveTensor(child.socket()).storage == tensor.storage);
  signalTo(child.socket());
}

TEST_CASE_FIXTURE(Lender, "S11: the bytes of a handle that the driver leaves alone are zeros") {
  for (const cuda::IpcHandle& handle : {cuda::exportMemory(start, 8).handle, cuda::IpcEvent::record(1, 0)->handle()})
    CHECK(std::string(handle.data() + 32, 32) == std::string(32, '\0'));
}

TEST_CASE_FIXTURE(Lender, "S12: memory that was opened and cannot be measured is closed, and the driver is quoted") {
  Child child([](int socket) {
    doubleFail("cuMemGetAddressRange", CUDA_ERROR_DEINITIALIZED);
    EXPECT(isRefused(socket, "shutting down") && callsOf("cuIpcCloseMemHandle") == 1);
  });
  send(child.socket(), {part(0)});
}

TEST_CASE_FIXTURE(Lender, "S13: a receiver's work on the memory ends before the sender has it back") {
  Child child([&](int socket) {
    const Tensor tensor = receiveTensor(socket);
    doubleEnqueue(
        1, CU_STREAM_PER_THREAD, [](void* first) { *static_cast<int32_t*>(first) = 5; }, contents);
  });
  send(child.socket(), {part(0)});
  child.join();
  CHECK(contents[0] == 5);
}

TEST_CASE_FIXTURE(Lender, "S13: the sender holds a storage until its receivers have dropped it, also through a third") {
  Child third([](int socket) {
    const Tensor held = receiveTensor(socket);
    signalTo(socket);
    waitOn(socket);
  });
  Child second([&](int socket) {
    {
      const Tensor held = receiveTensor(socket);
      receiveTensor(socket);
      send(third.socket(), {held});
      waitOn(third.socket());
    }
    signalTo(socket);
    waitOn(socket);
    EXPECT(releaseLent() == 0);
  });
  auto memory = std::make_shared<int>();
  const std::weak_ptr<int> isKept = memory;
  {
    const Tensor tensor = part(0, std::move(memory));
    send(second.socket(), {tensor});
    send(second.socket(), {tensor});
  }
  waitOn(second.socket());
  CHECK((releaseLent() == 1 && !isKept.expired()));  // The second send was a hit, and is over.
  signalTo(third.socket());
  third.join();
  signalTo(second.socket());
  second.join();
  CHECK((releaseLent() == 0 && isKept.expired()));
}

TEST_CASE_FIXTURE(Lender, "S14: the receiver's stream waits for the sender's writes, by an event or else by the host") {
  for (const bool hasEvents : {true, false}) {
    releaseLent();
    Child child([&](int socket) {
      doubleReset();
      EXPECT(firstOf(receiveTensor(socket)) == 7 && callsOf("cuStreamWaitEvent") == (hasEvents ? 1 : 0));
    });
    contents[0] = 0;
    doubleEnqueue(
        1, nullptr, [](void* first) { *static_cast<int32_t*>(first) = 7; }, contents);
    if (!hasEvents) doubleFail("cuIpcGetEventHandle", CUDA_ERROR_NOT_SUPPORTED);
    send(child.socket(), {part(0)});
    CHECK(callsOf("cuStreamSynchronize") == (hasEvents ? 0 : 1));
  }
}

TEST_CASE_FIXTURE(Lender, "S14: an event is sent alone, and outlives its imports") {
  using Event = std::shared_ptr<const cuda::IpcEvent>;
  Child child([](int socket) {
    const Event event = std::get<Event>(receive(socket).at(0));
    event->delay(0);
    EXPECT(event->device() == 1 && callsOf("cuIpcOpenEventHandle") == 1 && callsOf("cuStreamWaitEvent") == 1);
    send(socket, {event});
    waitOn(socket);
    releaseLent();
  });
  send(child.socket(), {cuda::IpcEvent::record(1, 0)});
  receive(child.socket());
  CHECK((releaseLent() == 1 && callsOf("cuEventDestroy") == 0 && callsOf("cuIpcOpenEventHandle") == 0));
  signalTo(child.socket());
}

TEST_CASE_FIXTURE(Lender, "S15, S16: memory without a handle is refused, and a forked child is told to spawn") {
  Child child([](int socket) {
    doubleFail("cuDeviceGetCount", CUDA_ERROR_NOT_INITIALIZED);
    EXPECT(isRefused(socket, "spawn it instead"));
  });
  send(child.socket(), {part(0)});
  CHECK_THROWS_WITH_AS(send(child.socket(), {part(4000)}), Contains("past the end"), InputError);
  doubleMarkPooled(start);
  CHECK_THROWS_WITH_AS(send(child.socket(), {part(0)}), Contains("expandable segments"), Unsupported);
  doubleAllocate(start, kBytes, 1, CU_MEMORYTYPE_DEVICE, true);
  CHECK_THROWS_WITH_AS(send(child.socket(), {part(0)}), Contains("managed"), Unsupported);
}

TEST_CASE("R4: a replica's device is current for CUDA, and nothing is synchronised") {
  doubleReset();
  const std::vector functions(3, [](int) { return doubleCurrentDevice(); });
  const std::vector<std::optional<Device>> devices = {Device{DeviceType::Cuda, 2}, Device(),
                                                      Device{DeviceType::Cuda, 0}};
  CHECK(parallel::parallelApply(functions, std::vector(3, 0), devices) == std::vector{2, -1, 0});
  CHECK((doubleCurrentDevice() == -1 && callsOf("Synchronize") == 0));
  CHECK_THROWS_WITH_AS(
      parallel::parallelApply(std::vector(1, [](int) {}), std::vector{0}, {Device{DeviceType::Cuda, 9}}),
      Contains("replica 0 on cuda:9: cuda:9 could not be opened"), Unsupported);
}
