#include "metatrace/convert/dlpack.h"

#include "byte_range.h"
#include "checks.h"

#include <fmt/core.h>

#include <cstring>

namespace metatrace {
namespace {

// The binary interface of DLPack 1. The types have our own names, so that a program can include `dlpack.h` as well.

struct ElementType {
  uint8_t code, bits;
  uint16_t lanes;

  bool operator==(const ElementType&) const = default;
};

struct Tensor {
  void* data;
  int32_t deviceType, deviceId;
  int32_t rank;
  ElementType type;
  const int64_t *sizes, *strides;
  uint64_t byteOffset;
};

struct Legacy {
  Tensor tensor;
  void* manager;
  void (*deleter)(DLManagedTensor*);
};

/// The part of the versioned structure that every version has.
struct Header {
  uint32_t major, minor;
  void* manager;
  void (*deleter)(DLManagedTensorVersioned*);
};

struct Version1 {
  Header header;
  uint64_t flags;
  Tensor tensor;
};

constexpr uint64_t kReadOnlyFlag = 1, kCopiedFlag = 2, kPaddedFlag = 4;

enum DeviceCode : int32_t { Cpu = 1, Cuda, CudaHost, Metal = 8, Rocm = 10, RocmHost, CudaManaged = 13, OneApi };

enum Code : uint8_t {
  Signed,
  Unsigned,
  Float,
  Brain = 4,
  Complex,
  Boolean,
  E4M3FN = 10,
  E4M3FNUZ,
  E5M2,
  E5M2FNUZ,
  E8M0FNU,
  E2M1FN = 17
};

// clang-format off
constexpr std::pair<ElementType, DType> kDTypes[] = {
    {{Float, 32, 1}, DType::Float32}, {{Float, 16, 1}, DType::Float16}, {{Float, 64, 1}, DType::Float64},
    {{Brain, 16, 1}, DType::BFloat16}, {{Boolean, 8, 1}, DType::Bool},
    {{Signed, 8, 1}, DType::Int8}, {{Signed, 16, 1}, DType::Int16},
    {{Signed, 32, 1}, DType::Int32}, {{Signed, 64, 1}, DType::Int64},
    {{Unsigned, 8, 1}, DType::UInt8}, {{Unsigned, 16, 1}, DType::UInt16},
    {{Unsigned, 32, 1}, DType::UInt32}, {{Unsigned, 64, 1}, DType::UInt64},
    {{Complex, 32, 1}, DType::Complex32}, {{Complex, 64, 1}, DType::Complex64}, {{Complex, 128, 1}, DType::Complex128},
    {{E4M3FN, 8, 1}, DType::Float8E4M3FN}, {{E4M3FNUZ, 8, 1}, DType::Float8E4M3FNUZ},
    {{E5M2, 8, 1}, DType::Float8E5M2}, {{E5M2FNUZ, 8, 1}, DType::Float8E5M2FNUZ},
    {{E8M0FNU, 8, 1}, DType::Float8E8M0FNU}, {{E2M1FN, 4, 2}, DType::Float4E2M1FNx2},
};
// clang-format on

/// The caller's object is of another type with the same layout, so it is copied and not cast.
template <class Layout>
Layout read(const void* object) {
  if (!object) throw InputError("the DLPack tensor is null");
  Layout copy;
  std::memcpy(&copy, object, sizeof copy);
  return copy;
}

template <class Managed>
std::shared_ptr<const void> own(Managed* tensor, void (*deleter)(Managed*)) {
  return deleter ? std::shared_ptr<Managed>(tensor, deleter) : nullptr;
}

DType dtypeOf(ElementType type) {
  for (const auto& [known, dtype] : kDTypes)
    if (known == type) return dtype;
  throw Unsupported(fmt::format("there is no dtype for DLPack's type code {} with {} bits and {} lanes", type.code,
                                type.bits, type.lanes));
}

Device deviceOf(const Tensor& tensor) {
  auto indexed = [&](DeviceType type) {
    if (tensor.deviceId < 0 || tensor.deviceId > INT16_MAX)
      throw InputError(fmt::format("there is no device number {}", tensor.deviceId));
    return Device{type, static_cast<int16_t>(tensor.deviceId)};
  };
  switch (tensor.deviceType) {
  case Cpu:
  case CudaHost:
  case RocmHost: return {DeviceType::Cpu};
  case Cuda: return indexed(DeviceType::Cuda);
  case CudaManaged: return {DeviceType::Cuda};  // DLPack gives it the number 0, whichever device it is on.
  case Metal: return indexed(DeviceType::Mps);
  case Rocm: return indexed(DeviceType::Hip);
  case OneApi: return indexed(DeviceType::Xpu);
  default: throw Unsupported(fmt::format("there is no device for DLPack's device type {}", tensor.deviceType));
  }
}

RealTensor describe(const Tensor& tensor, std::shared_ptr<const void> owner) {
  if (tensor.rank < 0 || (tensor.rank > 0 && !tensor.sizes))
    throw InputError(fmt::format("the DLPack tensor does not give {} sizes, or that is no rank", tensor.rank));
  checkRank(tensor.rank);
  uintptr_t first = 0;
  if (__builtin_add_overflow(reinterpret_cast<uintptr_t>(tensor.data), tensor.byteOffset, &first))
    throw InputError("the DLPack tensor's byte offset leads out of memory");

  auto listAt = [&](const int64_t* items) { return Ints(std::span(items, tensor.rank)); };
  RealTensor real = describeMemory(first, dtypeOf(tensor.type), deviceOf(tensor), listAt(tensor.sizes),
                                   tensor.strides ? std::optional(listAt(tensor.strides)) : std::nullopt);
  // Metal's pointer is a handle, so adding to it gives no address that could be compared with another buffer's.
  if (real.device.type == DeviceType::Mps || !tensor.data) real.storage.address = 0;
  if (tensor.deviceType == CudaManaged) real.device = askCudaForDevice(real);
  real.storage.owner = std::move(owner);
  return real;
}

}  // namespace

RealTensor describeDLPack(DLManagedTensorVersioned* tensor) {
  const auto header = read<Header>(tensor);
  std::shared_ptr<const void> owner = own(tensor, header.deleter);
  if (header.major != 1) throw Unsupported(fmt::format("it is of DLPack {}.{}, not 1", header.major, header.minor));
  const auto body = read<Version1>(tensor);
  if ((body.flags & kPaddedFlag) != 0 && body.tensor.type.bits < 8)
    throw Unsupported("there is no dtype for padded elements of less than a byte");
  RealTensor real = describe(body.tensor, std::move(owner));
  real.traits.isReadOnly = (body.flags & kReadOnlyFlag) != 0;
  real.traits.isCopy = (body.flags & kCopiedFlag) != 0;
  return real;
}

RealTensor describeDLPack(DLManagedTensor* tensor) {
  const auto body = read<Legacy>(tensor);
  return describe(body.tensor, own(tensor, body.deleter));
}

}  // namespace metatrace
