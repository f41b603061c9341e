#include "metatrace/formats/json_writer.h"

#include "metatrace/formats/utf8.h"

#include <fmt/core.h>

#include <algorithm>
#include <bit>
#include <cmath>

namespace metatrace {

/// Whether every byte is printable ASCII other than a quote or a backslash. Names and paths are most of a dump, so
/// this looks at 16 bytes at a time.
static bool isPlain(std::string_view text) {
  using Bytes [[gnu::vector_size(16)]] = signed char;
  auto isSpecial = [](auto c) { return (c < ' ') | (c == 0x7F) | (c == '"') | (c == '\\'); };
  if (text.size() < sizeof(Bytes)) {
    Bytes padded = Bytes{} + ' ';
    if (!text.empty()) std::memcpy(&padded, text.data(), text.size());
    return std::bit_cast<__uint128_t>(isSpecial(padded)) == 0;
  }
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
  if (isPlain(text)) {
    if (text.empty() || text.size() + 2 > kBlockBytes - used_) return raw("\"").raw(text).raw("\"");
    char* const start = buffer_.data() + used_;
    start[0] = start[text.size() + 1] = '"';
    std::memcpy(start + 1, text.data(), text.size());
    used_ += text.size() + 2;
    return *this;
  }

  // All but printable ASCII is escaped, so that users' text cannot steer a terminal.
  raw("\"");
  while (!text.empty()) {
    const Utf8Character character = takeCharacter(text);
    const uint32_t code = character.code.value_or(0xFFFD);
    if (code >= ' ' && code < 0x7F)
      raw(code == '"' || code == '\\' ? "\\" : "").raw(character.bytes);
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
