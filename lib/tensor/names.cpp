// The names of devices, layouts and memory formats.

#include "metatrace/tensor/device.h"
#include "metatrace/tensor/layout.h"

#include <llvm/ADT/StringRef.h>

namespace metatrace {
namespace {

constexpr std::string_view kDevices[] = {"cpu", "cuda", "meta", "xpu", "mps", "hip", "xla", "hpu", "mtia"};
constexpr std::string_view kLayouts[] = {"strided",    "sparse_coo", "sparse_csr", "_mkldnn",
                                         "sparse_csc", "sparse_bsr", "sparse_bsc", "jagged"};
constexpr std::string_view kFormats[] = {"contiguous_format", "preserve_format", "channels_last", "channels_last_3d"};

template <class Enum, size_t N>
std::optional<Enum> find(const std::string_view (&names)[N], std::string_view name) {
  for (size_t i = 0; i < N; ++i)
    if (names[i] == name) return static_cast<Enum>(i);
  return std::nullopt;
}

}  // namespace

std::string toString(Device device) {
  const std::string type(kDevices[static_cast<size_t>(device.type)]);
  return device.index < 0 ? type : type + ":" + std::to_string(device.index);
}

std::optional<Device> parseDevice(std::string_view text) {
  const auto [typeName, number] = llvm::StringRef(text).split(':');
  const std::optional<DeviceType> type = find<DeviceType>(kDevices, typeName);
  int16_t index = -1;
  if (!type || (typeName.size() < text.size() && (number.getAsInteger(10, index) || index < 0))) return std::nullopt;
  return Device{*type, index};
}

std::string_view name(Layout layout) { return kLayouts[static_cast<size_t>(layout)]; }
std::string_view name(MemoryFormat format) { return kFormats[static_cast<size_t>(format)]; }
std::optional<Layout> parseLayout(std::string_view name) { return find<Layout>(kLayouts, name); }
std::optional<MemoryFormat> parseMemoryFormat(std::string_view name) { return find<MemoryFormat>(kFormats, name); }

}  // namespace metatrace
