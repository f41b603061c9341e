#pragma once

#include "driver/driver.h"

#include <memory>

namespace metatrace::cuda {

/// A reference to a device's primary context.
class Context {
public:
  /// Makes the context current in this thread while it lives.
  class Scope {
  public:
    explicit Scope(const Context& context) : entered_(driver().cuCtxPushCurrent(context.context_)) {}
    Scope(const Scope&) = delete;
    Scope& operator=(const Scope&) = delete;
    ~Scope();

    /// Throws Unsupported if the context could not be entered, or else if `result` is a failure.
    void check(CUresult result, std::string_view what) const;

  private:
    CUresult entered_;
  };

  explicit Context(int ordinal);
  Context(const Context&) = delete;
  Context& operator=(const Context&) = delete;
  ~Context() { driver().cuDevicePrimaryCtxRelease(device_); }

private:
  CUdevice device_ = 0;
  CUcontext context_ = nullptr;
};

using Event = std::shared_ptr<CUevent_st>;

/// It keeps the context alive, and destroys the event in it.
Event ownEvent(const std::shared_ptr<Context>& context, CUevent event);
/// An event that completes after the work that is now queued on `stream`.
Event recordEvent(const std::shared_ptr<Context>& context, CUstream stream, unsigned flags = CU_EVENT_DISABLE_TIMING);

}  // namespace metatrace::cuda
