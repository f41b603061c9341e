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
/// Says where copies find and leave the bytes of an allocation.
void doubleBack(const void* start, void* contents);
/// Where those are for an address of the device, or null. They must be mapped at one address in all processes.
void* doubleContents(const void* pointer);
/// Makes an allocation one of a stream-ordered pool.
void doubleMarkPooled(const void* start);
/// The device of this thread's current context, or -1.
int doubleCurrentDevice();

/// Queues work on a stream, of which null is the default one. As every copy does, it runs only when something waits for
/// it, which is as late as the driver may run it.
void doubleEnqueue(CUstream stream, void (*work)(void*), void* argument);
/// Contexts that are retained or current in this thread, streams, events and pinned buffers.
size_t doubleLiveObjects();

/// Makes every later call of the named driver function return `error`.
void doubleFail(const char* function, CUresult error);

/// The driver functions called since the last reset, in order, each followed by a space.
const char* doubleCalls();
}
#pragma GCC visibility pop
