#pragma once

// What the parts of the double share.

// The driver's functions are exported as cuda.h declares them, so the compiler checks their types.
#pragma GCC visibility push(default)
#include <cuda.h>
#pragma GCC visibility pop

#include <map>
#include <mutex>
#include <string>

#include "double.h"

/// The defaults are what the driver answers for a pointer that it doesn't know.
struct Block {
  CUdeviceptr start = 0;
  size_t bytes = 0;
  int device = CU_DEVICE_INVALID;
  unsigned type = 0;
  bool managed = false;
  unsigned long long id = 0;
  char* contents = nullptr;
  bool isPooled = false;
  /// How often it was opened, if it is another process's.
  int opened = 0;
};

struct State {
  std::map<CUdeviceptr, Block> blocks;
  std::map<std::string, CUresult> failures;
  std::string calls;
  int hiddenDevices = 0;
};

inline std::mutex mutex;
inline State state;
inline bool started = false;

void forgetDefaultStreams();

/// Logs a call, and runs `body` unless the driver has not started or the function has been told to fail.
template <class Body>
CUresult call(std::string function, Body body) {
  function = function.substr(0, function.find("_v2"));
  std::lock_guard lock(mutex);
  state.calls.append(function).append(" ");
  if (!started && function != "cuInit") return CUDA_ERROR_NOT_INITIALIZED;
  auto failure = state.failures.find(function);
  return failure == state.failures.end() ? body() : failure->second;
}

inline Block blockAt(CUdeviceptr pointer) {
  for (const auto& [start, block] : state.blocks)
    if (start <= pointer && pointer - start < block.bytes) return block;
  return {};
}

/// The same, for a function that needs a current context.
template <class Body>
CUresult callInContext(const char* function, Body body) {
  return call(function, [&] { return doubleCurrentDevice() < 0 ? CUDA_ERROR_INVALID_CONTEXT : body(); });
}
