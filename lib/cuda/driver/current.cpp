#include "metatrace/cuda/current.h"

#include "driver/context.h"

#include <map>
#include <mutex>

namespace metatrace::cuda {

/// The driver destroys a primary context, and all that was allocated in it, with its last reference.
static const Context& lastingContext(int device) {
  static std::mutex mutex;
  static auto* contexts = new std::map<int, Context>;
  const std::lock_guard lock(mutex);
  return contexts->try_emplace(device, device).first->second;
}

std::shared_ptr<void> makeCurrent(int device) {
  auto scope = std::make_shared<Context::Scope>(lastingContext(device));
  scope->check(CUDA_SUCCESS, "a CUDA device could not be made current");
  return scope;
}

}  // namespace metatrace::cuda
