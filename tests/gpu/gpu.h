#pragma once

#include <cuda_runtime_api.h>
#include <doctest/doctest.h>

inline int deviceCount() {
  int count = 0;
  return cudaGetDeviceCount(&count) == cudaSuccess ? count : 0;
}

#define GPU_TEST_CASE(name) TEST_CASE(name* doctest::skip(deviceCount() == 0))  // NOLINT(bugprone-macro-parentheses)
#define CUDA(call) REQUIRE((call) == cudaSuccess)
