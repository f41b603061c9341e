#include "byte_range.h"

#include "checks.h"
#include "metatrace/cuda/pointer.h"
#include "metatrace/tensor/format.h"
#include "metatrace/tensor/row_major.h"

#include <llvm/ADT/STLExtras.h>
#include <llvm/Support/MathExtras.h>

namespace metatrace {
namespace {

[[noreturn]] void throwTooLarge(const Ints& sizes) {
  throw InputError(fmt::format("an array of the sizes {} does not fit in memory at its address and strides", sizes));
}

}  // namespace

RealTensor describeMemory(uintptr_t first, DType dtype, Device device, Ints sizes, std::optional<Ints> strides) {
  checkSizes(sizes);
  RealTensor real{.storage = {.address = first}, .dtype = dtype, .device = device, .sizes = std::move(sizes)};
  real.strides = strides ? *std::move(strides) : rowMajorStrides(real.sizes);
  if (llvm::is_contained(real.sizes, 0)) return real;

  // In elements from the first, which a negative stride puts above others.
  int64_t lowest = 0, highest = 0;
  for (size_t dim = 0; dim < real.sizes.size(); ++dim) {
    int64_t reach = 0;
    if (llvm::MulOverflow(real.sizes[dim] - 1, real.strides[dim], reach)) throwTooLarge(real.sizes);
    int64_t& end = reach < 0 ? lowest : highest;
    if (llvm::AddOverflow(end, reach, end)) throwTooLarge(real.sizes);
  }
  const __int128 below = -__int128{lowest} * itemSize(dtype);
  const __int128 nbytes = below + (__int128{highest} + 1) * itemSize(dtype);
  if (below > first || nbytes > INT64_MAX || first - below + nbytes > UINTPTR_MAX) throwTooLarge(real.sizes);
  real.offset = -lowest;
  real.storage = {.nbytes = static_cast<int64_t>(nbytes), .address = static_cast<uintptr_t>(first - below)};
  return real;
}

Device askCudaForDevice(const RealTensor& real) {
  constexpr Device kSomeDevice{DeviceType::Cuda};
  // An empty array's pointer may be anything before version 2 of the array interface.
  const uintptr_t address = real.storage.nbytes == 0 ? 0 : real.storage.address.value_or(0);
  if (address == 0) return kSomeDevice;
  try {
    const std::optional<cuda::Allocation> allocation = cuda::findAllocation(reinterpret_cast<const void*>(address));
    if (!allocation) return kSomeDevice;
    if (allocation->kind == cuda::MemoryKind::PinnedHost) return {DeviceType::Cpu};
    return {DeviceType::Cuda, static_cast<int16_t>(allocation->device)};
  } catch (const Unsupported&) {
    return kSomeDevice;
  }
}

}  // namespace metatrace
