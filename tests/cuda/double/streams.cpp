// Contexts, streams, events and copies. Work runs only when something waits for it.

#include "state.h"

#include <unistd.h>

#include <cstdlib>
#include <cstring>
#include <deque>
#include <functional>
#include <memory>
#include <set>
#include <vector>

namespace {

struct Queue {
  std::deque<std::function<void()>> work;
  size_t queued = 0;

  void add(std::function<void()> task) {
    work.push_back(std::move(task));
    ++queued;
  }
  void runUpTo(size_t count) {
    while (queued - work.size() < count) {
      const std::function<void()> task = std::move(work.front());
      work.pop_front();
      task();
    }
  }
};

/// A point in a queue.
struct Mark {
  std::shared_ptr<Queue> queue;
  size_t count = 0;

  void wait() const {
    if (queue) queue->runUpTo(count);
  }
};

}  // namespace

struct CUctx_st {
  int retained = 0;
};
struct CUstream_st {
  std::shared_ptr<Queue> queue = std::make_shared<Queue>();
};
struct CUevent_st {
  Mark mark;
  unsigned flags = 0;
};

namespace {

constexpr int kDevices = 4;
CUctx_st contexts[kDevices];
thread_local std::vector<CUcontext> current;
CUstream_st defaultStream;
std::set<const void*> live;

const std::shared_ptr<Queue>& queueOf(CUstream stream) { return (stream ? stream : &defaultStream)->queue; }

template <class Object>
CUresult create(Object** made, Object* object) {
  live.insert(*made = object);
  return CUDA_SUCCESS;
}

template <class Object>
CUresult destroy(Object* object) {
  if (live.erase(object) == 0) return CUDA_ERROR_INVALID_HANDLE;
  delete object;
  return CUDA_SUCCESS;
}

/// Null unless the whole range is in one allocation.
char* contentsAt(CUdeviceptr pointer, size_t bytes) {
  const Block block = blockAt(pointer);
  return block.contents && pointer + bytes <= block.start + block.bytes ? block.contents + (pointer - block.start)
                                                                        : nullptr;
}

CUresult enqueueCopy(void* target, const void* source, size_t bytes, CUstream stream) {
  if (!target || !source) return CUDA_ERROR_INVALID_VALUE;
  queueOf(stream)->add([=] { std::memcpy(target, source, bytes); });
  return CUDA_SUCCESS;
}

}  // namespace

int doubleCurrentDevice() {
  return current.empty() || current.back()->retained == 0 ? -1 : static_cast<int>(current.back() - contexts);
}

void doubleEnqueue(CUstream stream, void (*work)(void*), void* argument) {
  std::lock_guard lock(mutex);
  queueOf(stream)->add([=] { work(argument); });
}

size_t doubleLiveObjects() {
  std::lock_guard lock(mutex);
  size_t count = live.size() + current.size();
  for (const CUctx_st& context : contexts) count += context.retained;
  return count;
}

CUresult cuDeviceGet(CUdevice* device, int ordinal) {
  return call(__func__, [&] {
    return (*device = ordinal) >= 0 && ordinal < kDevices ? CUDA_SUCCESS : CUDA_ERROR_INVALID_DEVICE;
  });
}

CUresult cuDevicePrimaryCtxRetain(CUcontext* context, CUdevice device) {
  return call(__func__, [&] {
    ++(*context = &contexts[device])->retained;
    return CUDA_SUCCESS;
  });
}

CUresult cuDevicePrimaryCtxRelease(CUdevice device) {
  return call(__func__, [&] { return contexts[device].retained-- > 0 ? CUDA_SUCCESS : CUDA_ERROR_INVALID_CONTEXT; });
}

CUresult cuCtxPushCurrent(CUcontext context) {
  current.push_back(context);
  return CUDA_SUCCESS;
}

CUresult cuCtxPopCurrent(CUcontext* context) {
  if (current.empty()) return CUDA_ERROR_INVALID_CONTEXT;
  *context = current.back();
  current.pop_back();
  return CUDA_SUCCESS;
}

CUresult cuStreamCreate(CUstream* stream, unsigned) {
  return callInContext(__func__, [&] { return create(stream, new CUstream_st); });
}

CUresult cuStreamDestroy(CUstream stream) {
  return callInContext(__func__, [&] { return destroy(stream); });
}

CUresult cuStreamSynchronize(CUstream stream) {
  return callInContext(__func__, [&] {
    queueOf(stream)->runUpTo(queueOf(stream)->queued);
    return CUDA_SUCCESS;
  });
}

CUresult cuStreamWaitEvent(CUstream stream, CUevent event, unsigned) {
  return callInContext(__func__, [&] {
    queueOf(stream)->add([mark = event->mark] { mark.wait(); });
    return CUDA_SUCCESS;
  });
}

CUresult cuEventCreate(CUevent* event, unsigned flags) {
  return callInContext(__func__, [&] { return create(event, new CUevent_st{{}, flags}); });
}

/// The work before the event runs now, since no other process could run it.
CUresult cuIpcGetEventHandle(CUipcEventHandle* handle, CUevent event) {
  return callInContext(__func__, [&] {
    static int exported = 0;
    if (event->flags != (CU_EVENT_INTERPROCESS | CU_EVENT_DISABLE_TIMING)) return CUDA_ERROR_INVALID_VALUE;
    event->mark.wait();
    const int fields[] = {::getpid(), ++exported};
    std::memcpy(&(*handle = {}), fields, sizeof(fields));
    return CUDA_SUCCESS;
  });
}

CUresult cuIpcOpenEventHandle(CUevent* event, CUipcEventHandle handle) {
  return callInContext(__func__, [&] {
    int process = 0;
    std::memcpy(&process, &handle, sizeof(process));
    return process == ::getpid() ? CUDA_ERROR_INVALID_CONTEXT : create(event, new CUevent_st);
  });
}

CUresult cuCtxSynchronize() {
  return callInContext(__func__, [&] {
    defaultStream.queue->runUpTo(defaultStream.queue->queued);
    return CUDA_SUCCESS;
  });
}

CUresult cuEventDestroy(CUevent event) {
  return callInContext(__func__, [&] { return destroy(event); });
}

CUresult cuEventRecord(CUevent event, CUstream stream) {
  return callInContext(__func__, [&] {
    event->mark = {queueOf(stream), queueOf(stream)->queued};
    return CUDA_SUCCESS;
  });
}

CUresult cuEventSynchronize(CUevent event) {
  return callInContext(__func__, [&] {
    event->mark.wait();
    return CUDA_SUCCESS;
  });
}

CUresult cuMemHostAlloc(void** memory, size_t bytes, unsigned) {
  return callInContext(__func__, [&] { return create(memory, std::memset(std::malloc(bytes), 0xEE, bytes)); });
}

CUresult cuMemFreeHost(void* memory) {
  return callInContext(__func__, [&] {
    if (live.erase(memory) == 0) return CUDA_ERROR_INVALID_VALUE;
    std::free(memory);
    return CUDA_SUCCESS;
  });
}

CUresult cuMemcpyDtoHAsync(void* host, CUdeviceptr device, size_t bytes, CUstream stream) {
  return callInContext(__func__, [&] { return enqueueCopy(host, contentsAt(device, bytes), bytes, stream); });
}

CUresult cuMemcpyHtoDAsync(CUdeviceptr device, const void* host, size_t bytes, CUstream stream) {
  return callInContext(__func__, [&] { return enqueueCopy(contentsAt(device, bytes), host, bytes, stream); });
}
