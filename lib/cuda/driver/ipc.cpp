#include "metatrace/cuda/ipc.h"

#include "driver/context.h"
#include "metatrace/cuda/pointer.h"
#include "metatrace/support/errors.h"

#include <bit>
#include <map>
#include <mutex>

namespace metatrace::cuda {
namespace {

/// The living objects of this process, by their handles.
template <class Object>
class HandleTable {
public:
  template <class Make>
  std::shared_ptr<Object> findOrAdd(const IpcHandle& handle, const Make& make) {
    const std::lock_guard lock(mutex_);
    if (std::shared_ptr<Object> known = objects_[handle].lock()) return known;
    if (objects_.size() > limit_) {
      std::erase_if(objects_, [](const auto& entry) { return entry.second.expired(); });
      limit_ = 2 * objects_.size() + 16;
    }
    std::shared_ptr<Object> made = make();
    objects_[handle] = made;
    return made;
  }

private:
  std::mutex mutex_;
  std::map<IpcHandle, std::weak_ptr<Object>> objects_;
  size_t limit_ = 16;
};

struct OpenAllocation {
  OpenAllocation(int device, const IpcHandle& handle) : context(device) {
    const Context::Scope scope(context);
    scope.check(
        driver().cuIpcOpenMemHandle(&start, std::bit_cast<CUipcMemHandle>(handle), CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS),
        "another process's CUDA memory could not be opened, which needs that process to be alive");
    CUdeviceptr base = 0;
    size_t length = 0;
    const CUresult measured = driver().cuMemGetAddressRange(&base, &length, start);
    if (measured != CUDA_SUCCESS) driver().cuIpcCloseMemHandle(start);
    scope.check(measured, "the size of another process's CUDA memory could not be found");
    bytes = length - (start - base);
  }
  OpenAllocation(const OpenAllocation&) = delete;
  OpenAllocation& operator=(const OpenAllocation&) = delete;
  ~OpenAllocation() {
    const Context::Scope scope(context);
    driver().cuIpcCloseMemHandle(start);
  }

  Context context;
  CUdeviceptr start = 0;
  size_t bytes = 0;
};

HandleTable<const IpcEvent>& eventTable() {
  static auto* table = new HandleTable<const IpcEvent>;
  return *table;
}

}  // namespace

DeviceUuid uuidOf(int ordinal) {
  const Driver& cu = driver();
  CUdevice device = 0;
  CUuuid uuid = {};
  cu.check(cu.cuDeviceGet(&device, ordinal), "a CUDA device could not be found");
  cu.check(cu.cuDeviceGetUuid(&uuid, device), "a CUDA device could not be identified");
  return std::bit_cast<DeviceUuid>(uuid);
}

int deviceWith(const DeviceUuid& uuid) {
  int count = 0;
  driver().check(driver().cuDeviceGetCount(&count), "the CUDA devices could not be counted");
  for (int device = 0; device < count; ++device)
    if (uuidOf(device) == uuid) return device;
  throw Unsupported("the sender's CUDA device is not visible in this process; see CUDA_VISIBLE_DEVICES");
}

IpcPlace exportMemory(const void* pointer, size_t bytes) {
  const auto address = reinterpret_cast<CUdeviceptr>(pointer);
  const std::optional<Allocation> found = findAllocation(pointer);
  if (!found || found->kind == MemoryKind::PinnedHost)
    throw Unsupported("CUDA knows of no device memory at the storage's address");
  if (found->kind == MemoryKind::Managed)
    throw Unsupported("managed CUDA memory cannot be shared with another process");

  const Driver& cu = driver();
  unsigned isCapable = 0;
  CUpointer_attribute attribute = CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE;
  void* answer = &isCapable;
  cu.check(cu.cuPointerGetAttributes(1, &attribute, &answer, address), "the CUDA driver could not describe a pointer");
  if (isCapable == 0)
    throw Unsupported("CUDA memory of expandable segments or a stream-ordered pool has no IPC handle; allocate it with "
                      "cudaMalloc, as PyTorch does without expandable_segments and cudaMallocAsync");

  const Context context(found->device);
  const Context::Scope scope(context);
  CUdeviceptr base = 0;
  size_t length = 0;
  scope.check(cu.cuMemGetAddressRange(&base, &length, address), "a CUDA allocation could not be found");
  if (bytes > length - (address - base)) throw InputError("the storage runs past the end of its CUDA allocation");
  CUipcMemHandle handle = {};  // All of it is compared and sent, and the driver does not promise to fill it.
  scope.check(cu.cuIpcGetMemHandle(&handle, base), "CUDA memory could not be exported");
  return {found->device, std::bit_cast<IpcHandle>(handle), address - base};
}

std::shared_ptr<void> importMemory(const IpcPlace& place, size_t bytes) {
  static auto* table = new HandleTable<OpenAllocation>;
  const auto open =
      table->findOrAdd(place.handle, [&] { return std::make_shared<OpenAllocation>(place.device, place.handle); });
  if (place.offset > open->bytes || bytes > open->bytes - place.offset)
    throw InputError("a storage does not fit the CUDA allocation that it names");
  // The exporter may use the memory again as soon as it hears that this is gone.
  return {reinterpret_cast<void*>(open->start + place.offset), [held = open](void*) mutable {
            const std::shared_ptr<OpenAllocation> last = std::move(held);
            const Context::Scope scope(last->context);
            driver().cuCtxSynchronize();
          }};
}

struct IpcEvent::State {
  std::shared_ptr<Context> context;
  Event event;
};

std::shared_ptr<const IpcEvent> IpcEvent::record(int device, uintptr_t stream) {
  const auto context = std::make_shared<Context>(device);
  const Event event =
      recordEvent(context, reinterpret_cast<CUstream>(stream), CU_EVENT_INTERPROCESS | CU_EVENT_DISABLE_TIMING);
  CUipcEventHandle handle = {};
  Context::Scope(*context).check(driver().cuIpcGetEventHandle(&handle, event.get()),
                                 "a CUDA event could not be exported");
  auto made = std::make_shared<IpcEvent>();
  made->device_ = device;
  made->handle_ = std::bit_cast<IpcHandle>(handle);
  made->state_ = std::make_shared<State>(State{context, event});
  eventTable().findOrAdd(made->handle_, [&] { return made; });
  return made;
}

std::shared_ptr<const IpcEvent> IpcEvent::open(int device, const IpcHandle& handle) {
  return eventTable().findOrAdd(handle, [&] {
    const auto context = std::make_shared<Context>(device);
    const Context::Scope scope(*context);
    CUevent opened = nullptr;
    scope.check(driver().cuIpcOpenEventHandle(&opened, std::bit_cast<CUipcEventHandle>(handle)),
                "another process's CUDA event could not be opened, which needs that process to be alive");
    auto made = std::make_shared<IpcEvent>();
    made->device_ = device;
    made->handle_ = handle;
    made->state_ = std::make_shared<State>(State{context, ownEvent(context, opened)});
    return made;
  });
}

void IpcEvent::delay(uintptr_t stream) const {
  const Context::Scope scope(*state_->context);
  scope.check(driver().cuStreamWaitEvent(reinterpret_cast<CUstream>(stream), state_->event.get(), 0),
              "a CUDA stream could not wait for an event");
}

void synchronize(int device, uintptr_t stream) {
  const Context context(device);
  const Context::Scope scope(context);
  scope.check(driver().cuStreamSynchronize(reinterpret_cast<CUstream>(stream)), "work on a CUDA stream failed");
}

}  // namespace metatrace::cuda
