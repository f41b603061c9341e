#pragma once

// Controls the stand-in for the CUDA driver: a shared library named libcuda.so.1 that behaves as cuda.h documents, over
// allocations that a test declares. The functions have C linkage so that Python tests can call them too.
//
// Unlike the driver, it goes on working in a forked child, which is how the tests get a second process.

#include <cuda.h>

#pragma GCC visibility push(default)
extern "C" {

/// Forgets every allocation, failure and call, and the work on default streams. A driver that has started stays
/// started.
void doubleReset();

/// Declares an allocation, and returns its buffer id. Its addresses are never read.
unsigned long long doubleAllocate(const void* start, size_t bytes, int device, CUmemorytype type, bool managed);
void doubleFree(const void* start);
/// Says where copies find and leave the bytes of an allocation.
void doubleBack(const void* start, void* contents);
/// Where those are for an address of the device, or null. They must be mapped at one address in all processes.
void* doubleContents(const void* pointer);
/// Makes an allocation one of a stream-ordered pool.
void doubleMarkPooled(const void* start);
/// Leaves the first devices out, as CUDA_VISIBLE_DEVICES can, so that the others have lower numbers.
void doubleHideDevices(int count);
/// The device of this thread's current context, or -1.
int doubleCurrentDevice();

/// Queues work on a stream, which may be one of the device's default streams. As every copy does, it runs only when
/// something waits for it, which is as late as the driver may run it.
void doubleEnqueue(int device, CUstream stream, void (*work)(void*), void* argument);
/// Contexts that are retained or current in this thread, streams, events and pinned buffers.
size_t doubleLiveObjects();

/// Makes every later call of the named driver function return `error`.
void doubleFail(const char* function, CUresult error);

/// The driver functions called since the last reset, in order, each followed by a space.
const char* doubleCalls();
}
#pragma GCC visibility pop
