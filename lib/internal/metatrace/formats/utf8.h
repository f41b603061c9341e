#pragma once

#include <optional>
#include <string_view>

namespace metatrace {

struct Utf8Character {
  std::string_view bytes;
  /// Empty if the bytes are not UTF-8. There is then only one of them.
  std::optional<char32_t> code;
};

/// Removes the first character from `text`, which is not empty.
Utf8Character takeCharacter(std::string_view& text);

}  // namespace metatrace
