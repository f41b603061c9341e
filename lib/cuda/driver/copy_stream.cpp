#include "metatrace/cuda/copy_stream.h"

#include "driver/context.h"

namespace metatrace::cuda {

bool isBuiltIn() { return true; }

struct CopyStream::State {
  Wait waitForCopies() const {
    return [context = context, event = recordEvent(context, stream)] {
      Context::Scope(*context).check(driver().cuEventSynchronize(event.get()), "a CUDA copy failed");
    };
  }

  std::shared_ptr<Context> context;
  CUstream stream = nullptr;
};

CopyStream::CopyStream(int device) : state_(new State{std::make_shared<Context>(device)}) {
  const Context::Scope scope(*state_->context);
  // A blocking stream would wait for, and hold up, all later work on the default stream.
  scope.check(driver().cuStreamCreate(&state_->stream, CU_STREAM_NON_BLOCKING), "a CUDA stream could not be made");
}

CopyStream::~CopyStream() {
  const Context::Scope scope(*state_->context);
  driver().cuStreamSynchronize(state_->stream);
  driver().cuStreamDestroy(state_->stream);
}

std::shared_ptr<char> CopyStream::pinned(size_t bytes) {
  const Context::Scope scope(*state_->context);
  void* memory = nullptr;
  scope.check(driver().cuMemHostAlloc(&memory, bytes, CU_MEMHOSTALLOC_PORTABLE), "host memory could not be pinned");
  return {static_cast<char*>(memory), [context = state_->context](char* dead) {
            const Context::Scope inside(*context);
            driver().cuMemFreeHost(dead);
          }};
}

void CopyStream::follow(uintptr_t stream) {
  const Context::Scope scope(*state_->context);
  // The per-thread handle would name this thread's stream, and not the writer's. The legacy one waits for all of those.
  const auto given = reinterpret_cast<CUstream>(stream);
  const Event event = recordEvent(state_->context, given == CU_STREAM_PER_THREAD ? CU_STREAM_LEGACY : given);
  scope.check(driver().cuStreamWaitEvent(state_->stream, event.get(), 0), "a CUDA stream could not follow another");
}

CopyStream::Wait CopyStream::toHost(void* host, const void* device, size_t bytes) {
  const Context::Scope scope(*state_->context);
  scope.check(driver().cuMemcpyDtoHAsync(host, reinterpret_cast<CUdeviceptr>(device), bytes, state_->stream),
              "a copy from the GPU failed");
  return state_->waitForCopies();
}

CopyStream::Wait CopyStream::toDevice(void* device, const void* host, size_t bytes) {
  const Context::Scope scope(*state_->context);
  scope.check(driver().cuMemcpyHtoDAsync(reinterpret_cast<CUdeviceptr>(device), host, bytes, state_->stream),
              "a copy to the GPU failed");
  return state_->waitForCopies();
}

}  // namespace metatrace::cuda
