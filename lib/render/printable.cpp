#include "metatrace/formats/utf8.h"
#include "metatrace/render/terminal.h"

#include <fmt/core.h>
#include <llvm/ADT/STLExtras.h>
#include <llvm/ADT/StringExtras.h>

namespace metatrace {

std::string printable(std::string_view text) {
  if (llvm::all_of(text, llvm::isPrint)) return std::string(text);
  std::string result;
  while (!text.empty()) {
    const Utf8Character character = takeCharacter(text);
    if (!character.code) {
      result += fmt::format("\\x{:02x}", static_cast<unsigned char>(character.bytes[0]));
      continue;
    }
    const uint32_t code = *character.code;
    const bool isControl = code < 0x20 || (code >= 0x7F && code < 0xA0);
    const bool changesDirection = (code >= 0x202A && code <= 0x202E) || (code >= 0x2066 && code <= 0x2069);
    if (isControl || changesDirection)
      result += fmt::format("\\u{:04x}", code);
    else
      result += character.bytes;
  }
  return result;
}

}  // namespace metatrace
