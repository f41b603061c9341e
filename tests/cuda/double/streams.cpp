// Contexts, streams, events and copies. Work runs only when something waits for it.

#include "state.h"

#include <unistd.h>

#include <cstdlib>
#include <cstring>
#include <deque>
#include <functional>
#include <memory>
#include <set>
#include <thread>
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

struct CUstream_st {
  CUcontext context = nullptr;
  /// Whether it and the legacy default stream wait for each other.
  bool isBlocking = true;
  std::shared_ptr<Queue> queue = std::make_shared<Queue>();

  Mark end() const { return {queue, queue->queued}; }
};
struct CUctx_st {
  int retained = 0;
  CUstream_st legacy = {this};
  std::map<std::thread::id, CUstream_st> perThread = {};
  /// All but the legacy one.
  std::set<CUstream> streams = {};
};
struct CUevent_st {
  CUcontext context = nullptr;
  unsigned flags = 0;
  Mark mark = {};
};

namespace {

constexpr int kDevices = 4;
CUctx_st contexts[kDevices];
thread_local std::vector<CUcontext> current;
std::set<const void*> live;

CUstream resolve(CUstream stream, CUcontext context = current.back()) {
  if (!stream || stream == CU_STREAM_LEGACY) return &context->legacy;
  if (stream != CU_STREAM_PER_THREAD) return stream;
  CUstream own = &context->perThread.try_emplace(std::this_thread::get_id(), CUstream_st{context}).first->second;
  context->streams.insert(own);
  return own;
}

/// Returns the point after the task.
Mark enqueue(
    CUstream stream, std::function<void()> task = [] {}) {
  auto follow = [&](CUstream other) { stream->queue->add([mark = other->end()] { mark.wait(); }); };
  if (stream == &stream->context->legacy) {
    for (CUstream other : stream->context->streams)
      if (other->isBlocking) follow(other);
  } else if (stream->isBlocking) {
    follow(&stream->context->legacy);
  }
  stream->queue->add(std::move(task));
  return stream->end();
}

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
  enqueue(resolve(stream), [=] { std::memcpy(target, source, bytes); });
  return CUDA_SUCCESS;
}

}  // namespace

int doubleCurrentDevice() {
  return current.empty() || current.back()->retained == 0 ? -1 : static_cast<int>(current.back() - contexts);
}

void forgetDefaultStreams() {
  for (CUctx_st& context : contexts) {
    context.legacy = {&context};
    for (auto& [thread, stream] : context.perThread) context.streams.erase(&stream);
    context.perThread.clear();
  }
}

void doubleEnqueue(int device, CUstream stream, void (*work)(void*), void* argument) {
  std::lock_guard lock(mutex);
  enqueue(resolve(stream, &contexts[device]), [=] { work(argument); });
}

size_t doubleLiveObjects() {
  std::lock_guard lock(mutex);
  size_t count = live.size() + current.size();
  for (const CUctx_st& context : contexts) count += context.retained;
  return count;
}

CUresult cuDeviceGet(CUdevice* device, int ordinal) {
  return call(__func__, [&] {
    return (*device = ordinal) >= 0 && ordinal < kDevices - state.hiddenDevices ? CUDA_SUCCESS
                                                                                : CUDA_ERROR_INVALID_DEVICE;
  });
}

CUresult cuDeviceGetCount(int* count) {
  return call(__func__, [&] {
    *count = kDevices - state.hiddenDevices;
    return CUDA_SUCCESS;
  });
}

CUresult cuDeviceGetUuid(CUuuid* uuid, CUdevice device) {
  return call(__func__, [&] {
    std::memset(uuid, 'A' + state.hiddenDevices + device, sizeof(*uuid));
    return CUDA_SUCCESS;
  });
}

CUresult cuDevicePrimaryCtxRetain(CUcontext* context, CUdevice device) {
  return call(__func__, [&] {
    ++(*context = &contexts[device])->retained;
    return CUDA_SUCCESS;
  });
}

CUresult cuDevicePrimaryCtxRelease(CUdevice device) {
  return call(__func__, [&] {
    if (contexts[device].retained == 0) return CUDA_ERROR_INVALID_CONTEXT;
    --contexts[device].retained;
    return CUDA_SUCCESS;
  });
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

CUresult cuStreamCreate(CUstream* stream, unsigned flags) {
  return callInContext(__func__, [&] {
    create(stream, new CUstream_st{current.back(), flags != CU_STREAM_NON_BLOCKING});
    current.back()->streams.insert(*stream);
    return CUDA_SUCCESS;
  });
}

CUresult cuStreamDestroy(CUstream stream) {
  return callInContext(__func__, [&] {
    for (CUctx_st& context : contexts) context.streams.erase(stream);
    return destroy(stream);
  });
}

CUresult cuStreamSynchronize(CUstream stream) {
  return callInContext(__func__, [&] {
    enqueue(resolve(stream)).wait();
    return CUDA_SUCCESS;
  });
}

CUresult cuStreamWaitEvent(CUstream stream, CUevent event, unsigned) {
  return callInContext(__func__, [&] {
    enqueue(resolve(stream), [mark = event->mark] { mark.wait(); });
    return CUDA_SUCCESS;
  });
}

CUresult cuEventCreate(CUevent* event, unsigned flags) {
  return callInContext(__func__, [&] {
    if ((flags & CU_EVENT_INTERPROCESS) != 0 && (flags & CU_EVENT_DISABLE_TIMING) == 0) return CUDA_ERROR_INVALID_VALUE;
    return create(event, new CUevent_st{current.back(), flags});
  });
}

/// The work before the event runs now, since no other process could run it.
CUresult cuIpcGetEventHandle(CUipcEventHandle* handle, CUevent event) {
  return callInContext(__func__, [&] {
    static int exported = 0;
    if ((event->flags & CU_EVENT_INTERPROCESS) == 0) return CUDA_ERROR_INVALID_VALUE;
    event->mark.wait();
    const int fields[] = {::getpid(), ++exported};
    std::memcpy(handle, fields, sizeof(fields));
    return CUDA_SUCCESS;
  });
}

CUresult cuIpcOpenEventHandle(CUevent* event, CUipcEventHandle handle) {
  return callInContext(__func__, [&] {
    int process = 0;
    std::memcpy(&process, &handle, sizeof(process));
    return process == ::getpid() ? CUDA_ERROR_INVALID_CONTEXT : create(event, new CUevent_st{current.back()});
  });
}

CUresult cuCtxSynchronize() {
  return callInContext(__func__, [&] {
    current.back()->legacy.end().wait();
    for (CUstream stream : current.back()->streams) stream->end().wait();
    return CUDA_SUCCESS;
  });
}

CUresult cuEventDestroy(CUevent event) {
  return callInContext(__func__, [&] { return destroy(event); });
}

CUresult cuEventRecord(CUevent event, CUstream stream) {
  return callInContext(__func__, [&] {
    if (resolve(stream)->context != event->context) return CUDA_ERROR_INVALID_HANDLE;
    event->mark = enqueue(resolve(stream));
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
