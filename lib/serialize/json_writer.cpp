#include "metatrace/serialize/json_writer.h"

#include <fmt/core.h>
#include <llvm/Support/JSON.h>

#include <bit>
#include <cmath>

namespace metatrace {

/// Whether every byte is printable ASCII other than a quote or a backslash. Names and paths are most of a dump, so
/// this looks at 16 bytes at a time.
static bool isPlain(std::string_view text) {
  using Bytes [[gnu::vector_size(16)]] = signed char;
  auto isSpecial = [](auto c) { return (c < ' ') | (c == '"') | (c == '\\'); };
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
  if (isPlain(text)) return raw("\"").raw(text).raw("\"");

  std::string quoted;
  llvm::raw_string_ostream(quoted) << llvm::json::Value(llvm::json::isUTF8(text) ? std::string(text)
                                                                                 : llvm::json::fixUTF8(text));
  return raw(quoted);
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
