#include "metatrace/render/dump.h"

#include <fmt/core.h>
#include <llvm/Support/ConvertUTF.h>

namespace metatrace {

std::string printable(std::string_view text) {
  std::string result;
  const auto* next = reinterpret_cast<const llvm::UTF8*>(text.data());
  for (const llvm::UTF8* end = next + text.size(); next < end;) {
    const llvm::UTF8* start = next;
    llvm::UTF32 code = 0;
    if (llvm::convertUTF8Sequence(&next, end, &code, llvm::strictConversion) != llvm::conversionOK) {
      next = start + 1;
      result += fmt::format("\\x{:02x}", *start);
      continue;
    }
    const bool isControl = code < 0x20 || (code >= 0x7F && code < 0xA0);
    const bool changesDirection = (code >= 0x202A && code <= 0x202E) || (code >= 0x2066 && code <= 0x2069);
    if (isControl || changesDirection)
      result += fmt::format("\\u{:04x}", code);
    else
      result.append(start, next);
  }
  return result;
}

}  // namespace metatrace
