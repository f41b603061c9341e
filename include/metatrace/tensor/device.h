#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace metatrace {

enum class DeviceType : uint8_t { Cpu, Cuda, Meta, Xpu, Mps, Hip, Xla, Hpu, Mtia };

struct Device {
  DeviceType type = DeviceType::Cpu;
  /// -1 where none is given.
  int16_t index = -1;

  bool isCpu() const { return type == DeviceType::Cpu; }
  bool isCuda() const { return type == DeviceType::Cuda; }
  bool isMeta() const { return type == DeviceType::Meta; }
  bool operator==(const Device&) const = default;
};

/// `cpu`, `cuda`, `cuda:1`.
std::string toString(Device device);
std::optional<Device> parseDevice(std::string_view text);

}  // namespace metatrace
