#pragma once

#include <cstdint>
#include <string_view>

namespace metatrace {

/// What autocast does to an operator's eligible operands.
enum class CastPolicy : uint8_t {
  None,
  /// They are cast to the mode's lower-precision type.
  Lower,
  Float32,
  /// The parameter `dtype` becomes float32, unless it is given.
  Float32Result,
  /// They are cast to float32 if one of them is float32.
  Widest,
  /// Eager refuses the call.
  Refused,
  /// Some of its steps are cast to float32, which no cast of its operands imitates. Float32 operands are unaffected.
  WidensInside,
  /// Some of its steps are cast down, which no cast of its operands imitates.
  Unknown,
};

/// The policy of CUDA's autocast for an operator such as `aten.mm.default`, for a frontend that makes the casts itself.
CastPolicy cudaCastPolicy(std::string_view op);

}  // namespace metatrace
