#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

namespace metatrace {

enum class Layout : uint8_t { Strided, SparseCoo, SparseCsr, Mkldnn, SparseCsc, SparseBsr, SparseBsc, Jagged };

enum class MemoryFormat : uint8_t { Contiguous, Preserve, ChannelsLast, ChannelsLast3d };

/// PyTorch's names without `torch.`: `strided`, `channels_last`.
std::string_view name(Layout layout);
std::string_view name(MemoryFormat format);
std::optional<Layout> parseLayout(std::string_view name);
std::optional<MemoryFormat> parseMemoryFormat(std::string_view name);

}  // namespace metatrace
