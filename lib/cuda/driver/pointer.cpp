#include "metatrace/cuda/pointer.h"

#include <iterator>

#include "driver/driver.h"

namespace metatrace::cuda {

std::optional<Allocation> findAllocation(const void* pointer) {
  unsigned memoryType = 0;
  unsigned isManaged = 0;  // cuda.h says only "a boolean": this reads right whether one byte is written or four
  int device = 0;
  CUdeviceptr start = 0;
  size_t bytes = 0;
  unsigned long long id = 0;
  CUpointer_attribute attributes[] = {CU_POINTER_ATTRIBUTE_MEMORY_TYPE,    CU_POINTER_ATTRIBUTE_IS_MANAGED,
                                      CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, CU_POINTER_ATTRIBUTE_RANGE_START_ADDR,
                                      CU_POINTER_ATTRIBUTE_RANGE_SIZE,     CU_POINTER_ATTRIBUTE_BUFFER_ID};
  void* answers[std::size(attributes)] = {&memoryType, &isManaged, &device, &start, &bytes, &id};

  // Unlike cuMemGetAddressRange, this needs no current context.
  const Driver& cu = driver();
  cu.check(
      cu.cuPointerGetAttributes(std::size(attributes), attributes, answers, reinterpret_cast<CUdeviceptr>(pointer)),
      "the CUDA driver could not describe a pointer");
  if (memoryType == 0) return std::nullopt;

  MemoryKind kind = memoryType == CU_MEMORYTYPE_HOST ? MemoryKind::PinnedHost : MemoryKind::Device;
  if (isManaged) kind = MemoryKind::Managed;
  return Allocation{.kind = kind, .device = device, .start = start, .bytes = bytes, .id = id};
}

}  // namespace metatrace::cuda
