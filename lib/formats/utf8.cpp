#include "metatrace/formats/utf8.h"

#include <llvm/Support/ConvertUTF.h>

namespace metatrace {

Utf8Character takeCharacter(std::string_view& text) {
  const auto* start = reinterpret_cast<const llvm::UTF8*>(text.data());
  const llvm::UTF8* next = start;
  llvm::UTF32 code = 0;
  const bool isValid =
      llvm::convertUTF8Sequence(&next, start + text.size(), &code, llvm::strictConversion) == llvm::conversionOK;
  const std::string_view bytes = text.substr(0, isValid ? next - start : 1);
  text.remove_prefix(bytes.size());
  return {bytes, isValid ? std::optional<char32_t>(code) : std::nullopt};
}

}  // namespace metatrace
