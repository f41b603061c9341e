#pragma once

#include <memory>

namespace metatrace::cuda {

/// Makes a device current in this thread, for the driver and so for the CUDA runtime, until the result is dropped,
/// which this thread must do. The device's primary context then stays for good. Throws Unsupported if there is no such
/// device.
[[nodiscard]] std::shared_ptr<void> makeCurrent(int device);

}  // namespace metatrace::cuda
