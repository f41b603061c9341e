#pragma once

#include <cuda.h>

#include <string_view>

/// Every driver function that this room calls. To use another, add it here and to tests/cuda/double/.
#define METATRACE_DRIVER_FUNCTIONS(X)                                                                                  \
  X(cuCtxPopCurrent)                                                                                                   \
  X(cuCtxPushCurrent)                                                                                                  \
  X(cuCtxSynchronize)                                                                                                  \
  X(cuDeviceGet)                                                                                                       \
  X(cuDeviceGetCount)                                                                                                  \
  X(cuDeviceGetUuid)                                                                                                   \
  X(cuDevicePrimaryCtxRelease)                                                                                         \
  X(cuDevicePrimaryCtxRetain)                                                                                          \
  X(cuEventCreate)                                                                                                     \
  X(cuEventDestroy)                                                                                                    \
  X(cuEventRecord)                                                                                                     \
  X(cuEventSynchronize)                                                                                                \
  X(cuGetErrorName)                                                                                                    \
  X(cuGetErrorString)                                                                                                  \
  X(cuInit)                                                                                                            \
  X(cuIpcCloseMemHandle)                                                                                               \
  X(cuIpcGetEventHandle)                                                                                               \
  X(cuIpcGetMemHandle)                                                                                                 \
  X(cuIpcOpenEventHandle)                                                                                              \
  X(cuIpcOpenMemHandle)                                                                                                \
  X(cuMemcpyDtoHAsync)                                                                                                 \
  X(cuMemcpyHtoDAsync)                                                                                                 \
  X(cuMemFreeHost)                                                                                                     \
  X(cuMemGetAddressRange)                                                                                              \
  X(cuMemHostAlloc)                                                                                                    \
  X(cuPointerGetAttributes)                                                                                            \
  X(cuStreamCreate)                                                                                                    \
  X(cuStreamDestroy)                                                                                                   \
  X(cuStreamSynchronize)                                                                                               \
  X(cuStreamWaitEvent)

namespace metatrace::cuda {

/// The functions of a started driver, with the types and versions that cuda.h declares. Nothing links against the
/// driver, so a program starts on a machine that has none.
struct Driver {
#define METATRACE_MEMBER(name) decltype(&::name) name = nullptr;  // NOLINT(bugprone-macro-parentheses)
  METATRACE_DRIVER_FUNCTIONS(METATRACE_MEMBER)
#undef METATRACE_MEMBER

  /// Throws Unsupported unless `result` is success. The message starts with `what`, and gives the driver's words.
  void check(CUresult result, std::string_view what) const;
};

/// Opens `library`, for good, and starts the driver in it. Throws Unsupported, with the reason, if either fails.
Driver loadDriver(const char* library);

/// The machine's driver, loaded by the first call that succeeds.
const Driver& driver();

}  // namespace metatrace::cuda
