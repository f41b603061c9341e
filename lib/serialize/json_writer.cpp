#include "metatrace/serialize/json_writer.h"

#include <fmt/core.h>
#include <llvm/Support/JSON.h>

#include <cmath>

namespace metatrace {

JsonWriter& JsonWriter::real(double value) {
  if (std::isnan(value)) return raw(R"("nan")");
  if (std::isinf(value)) return raw(value < 0 ? R"("-inf")" : R"("inf")");
  const std::string text = fmt::format("{}", value);
  return raw(text).raw(text.find_first_of(".e") == std::string::npos ? ".0" : "");
}

JsonWriter& JsonWriter::string(std::string_view text) {
  bool isPlain = true;
  for (const char c : text) isPlain &= static_cast<signed char>(c) >= ' ' && c != '"' && c != '\\';
  if (isPlain) return raw("\"").raw(text).raw("\"");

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
