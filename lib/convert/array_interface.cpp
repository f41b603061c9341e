#include "metatrace/convert/array_interface.h"

#include "byte_range.h"
#include "metatrace/tensor/format.h"

#include <bit>

namespace metatrace {
namespace {

Ints elementStrides(const ArrayInterface& array, const Ints& byteStrides) {
  if (byteStrides.size() != array.sizes.size())
    throw InputError(fmt::format("the sizes {} come with the strides {}", array.sizes, byteStrides));
  const int64_t item = itemSize(array.dtype);
  Ints strides;
  for (size_t dim = 0; dim < byteStrides.size(); ++dim) {
    if (byteStrides[dim] % item != 0 && array.sizes[dim] > 1)
      throw Unsupported(fmt::format("a stride of {} bytes is no whole number of {}", byteStrides[dim], array.dtype));
    strides.push_back(byteStrides[dim] / item);
  }
  return strides;
}

}  // namespace

DType parseTypeString(std::string_view text) {
  using enum DType;
  constexpr std::pair<std::string_view, DType> kCodes[] = {
      {"b1", Bool},    {"i1", Int8},    {"i2", Int16},     {"i4", Int32},       {"i8", Int64},
      {"u1", UInt8},   {"u2", UInt16},  {"u4", UInt32},    {"u8", UInt64},      {"f2", Float16},
      {"f4", Float32}, {"f8", Float64}, {"c8", Complex64}, {"c16", Complex128},
  };
  constexpr char kNative = std::endian::native == std::endian::little ? '<' : '>';
  const char order = text.empty() ? '?' : text.front();
  for (const auto& [code, dtype] : kCodes) {
    const bool isReadable =
        order == kNative || order == '=' || order == '|' || ((order == '<' || order == '>') && itemSize(dtype) == 1);
    if (isReadable && text.substr(1) == code) return dtype;
  }
  throw Unsupported(fmt::format("there is no dtype for the type string '{}'", text));
}

RealTensor describeArray(const ArrayInterface& array, Device device) {
  std::optional<Ints> strides;
  if (array.byteStrides) strides = elementStrides(array, *array.byteStrides);
  RealTensor real = describeMemory(array.pointer, array.dtype, device, array.sizes, std::move(strides));
  real.traits.isReadOnly = array.isReadOnly;
  return real;
}

RealTensor describeCudaArray(const ArrayInterface& array) {
  RealTensor real = describeArray(array);
  real.device = askCudaForDevice(real);
  return real;
}

bool placeInBuffer(RealTensor& array, uintptr_t start, int64_t nbytes) {
  RealStorage& storage = array.storage;
  if (!storage.address || *storage.address < start || nbytes < storage.nbytes) return false;
  const uint64_t distance = *storage.address - start;
  const auto item = static_cast<uint64_t>(itemSize(array.dtype));
  if (distance > static_cast<uint64_t>(nbytes - storage.nbytes) || distance % item != 0) return false;
  array.offset += static_cast<int64_t>(distance / item);
  storage.address = start;
  storage.nbytes = nbytes;
  return true;
}

}  // namespace metatrace
