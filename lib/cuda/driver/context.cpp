#include "driver/context.h"

#include <fmt/core.h>

namespace metatrace::cuda {

Context::Context(int ordinal) {
  const Driver& cu = driver();
  const std::string what = fmt::format("cuda:{} could not be opened", ordinal);
  cu.check(cu.cuDeviceGet(&device_, ordinal), what);
  cu.check(cu.cuDevicePrimaryCtxRetain(&context_, device_), what);
}

Context::Scope::~Scope() {
  CUcontext left = nullptr;
  if (entered_ == CUDA_SUCCESS) driver().cuCtxPopCurrent(&left);
}

void Context::Scope::check(CUresult result, std::string_view what) const {
  driver().check(entered_ == CUDA_SUCCESS ? result : entered_, what);
}

Event ownEvent(const std::shared_ptr<Context>& context, CUevent event) {
  return {event, [context](CUevent dead) {
            const Context::Scope inside(*context);
            driver().cuEventDestroy(dead);
          }};
}

Event recordEvent(const std::shared_ptr<Context>& context, CUstream stream, unsigned flags) {
  const Context::Scope scope(*context);
  CUevent created = nullptr;
  scope.check(driver().cuEventCreate(&created, flags), "a CUDA event could not be made");
  Event event = ownEvent(context, created);
  scope.check(driver().cuEventRecord(created, stream), "a CUDA event could not be recorded");
  return event;
}

}  // namespace metatrace::cuda
