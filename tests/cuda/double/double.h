#pragma once

// Controls the stand-in for the CUDA driver: a shared library named libcuda.so.1 that behaves as cuda.h documents, over
// allocations that a test declares. The functions have C linkage so that Python tests can call them too.

#include <cuda.h>

#pragma GCC visibility push(default)
extern "C" {

/// Forgets every allocation, failure and call. A driver that has started stays started.
void doubleReset();

/// Declares an allocation, and returns its buffer id. Its addresses are never read.
unsigned long long doubleAllocate(const void* start, size_t bytes, int device, CUmemorytype type, bool managed);
void doubleFree(const void* start);

/// Makes every later call of the named driver function return `error`.
void doubleFail(const char* function, CUresult error);

/// The driver functions called since the last reset, in order, each followed by a space.
const char* doubleCalls();
}
#pragma GCC visibility pop
