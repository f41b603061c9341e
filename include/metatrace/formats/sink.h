#pragma once

#include <functional>
#include <string_view>

namespace metatrace {

/// Receives output a block at a time.
using Sink = std::function<void(std::string_view)>;
/// Hands some bytes to a sink, in parts.
using ByteProducer = std::function<void(const Sink&)>;

}  // namespace metatrace
