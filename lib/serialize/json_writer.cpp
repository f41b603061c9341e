#include "metatrace/serialize/json_writer.h"

#include <fmt/core.h>
#include <llvm/Support/ConvertUTF.h>

#include <algorithm>
#include <bit>
#include <cmath>

namespace metatrace {

/// Whether every byte is printable ASCII other than a quote or a backslash. Names and paths are most of a dump, so
/// this looks at 16 bytes at a time.
static bool isPlain(std::string_view text) {
  using Bytes [[gnu::vector_size(16)]] = signed char;
  auto isSpecial = [](auto c) { return (c < ' ') | (c == 0x7F) | (c == '"') | (c == '\\'); };
  if (text.size() < sizeof(Bytes))
    return std::none_of(text.begin(), text.end(), [&](signed char c) { return isSpecial(c); });
  Bytes found{};
  for (size_t start = 0; start < text.size(); start += sizeof(Bytes)) {
    Bytes bytes;
    std::memcpy(&bytes, text.data() + std::min(start, text.size() - sizeof bytes), sizeof bytes);
    found |= isSpecial(bytes);
  }
  return std::bit_cast<__uint128_t>(found) == 0;
}

JsonWriter& JsonWriter::real(double value) {
  if (std::isnan(value)) return raw(R"("nan")");
  if (std::isinf(value)) return raw(value < 0 ? R"("-inf")" : R"("inf")");
  const std::string text = fmt::format("{}", value);
  return raw(text).raw(text.find_first_of(".e") == std::string::npos ? ".0" : "");
}

JsonWriter& JsonWriter::string(std::string_view text) {
  if (text.empty()) return raw(R"("")");  // Its pointer may be null, which memcpy does not take.
  if (isPlain(text)) return raw("\"").raw(text).raw("\"");

  // All but printable ASCII is escaped, so that users' text cannot steer a terminal.
  raw("\"");
  const auto* next = reinterpret_cast<const llvm::UTF8*>(text.data());
  for (const llvm::UTF8* end = next + text.size(); next < end;) {
    const llvm::UTF8* start = next;
    llvm::UTF32 code = 0;
    if (llvm::convertUTF8Sequence(&next, end, &code, llvm::strictConversion) != llvm::conversionOK) {
      next = start + 1;
      code = 0xFFFD;
    }
    if (code >= ' ' && code < 0x7F)
      raw(code == '"' || code == '\\' ? "\\" : "").raw({reinterpret_cast<const char*>(start), 1});
    else if (code <= 0xFFFF)
      raw(fmt::format("\\u{:04x}", code));
    else
      raw(fmt::format("\\u{:04x}\\u{:04x}", 0xD7C0 + (code >> 10), 0xDC00 + (code & 0x3FF)));
  }
  return raw("\"");
}

JsonWriter& JsonWriter::rawAfterFlush(std::string_view text) {
  flush();
  if (text.size() <= kBlockBytes) return raw(text);
  sink_(text);
  return *this;
}

void JsonWriter::flush() {
  if (used_ > 0) sink_({buffer_.data(), used_});
  used_ = 0;
}

}  // namespace metatrace
