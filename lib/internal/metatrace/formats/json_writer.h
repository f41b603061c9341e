#pragma once

#include "metatrace/formats/sink.h"

#include <charconv>
#include <cstdint>
#include <cstring>
#include <vector>

namespace metatrace {

/// Buffers JSON text. The caller writes the punctuation, as literals, which is what makes it fast.
class JsonWriter {
public:
  explicit JsonWriter(Sink sink) : sink_(std::move(sink)), buffer_(kBlockBytes) {}

  JsonWriter& raw(std::string_view text) {
    if (text.size() > kBlockBytes - used_) [[unlikely]]
      return rawAfterFlush(text);
    if (!text.empty()) std::memcpy(buffer_.data() + used_, text.data(), text.size());  // Its pointer may be null.
    used_ += text.size();
    return *this;
  }
  JsonWriter& integer(int64_t value) {
    if (kBlockBytes - used_ < kLongestInteger) flush();
    used_ = std::to_chars(buffer_.data() + used_, buffer_.data() + kBlockBytes, value).ptr - buffer_.data();
    return *this;
  }
  /// A number, or one of the strings "inf", "-inf" and "nan".
  JsonWriter& real(double value);
  /// Quotes and escapes. Bytes that are not UTF-8 become U+FFFD.
  JsonWriter& string(std::string_view text);

  /// Writes each item, with `separator` between them.
  template <class Items, class Write>
  JsonWriter& join(const Items& items, const Write& write, std::string_view separator = ",") {
    bool isFirst = true;
    for (const auto& item : items) {
      if (!isFirst) raw(separator);
      isFirst = false;
      write(item);
    }
    return *this;
  }

  /// Nothing is flushed on destruction, so a failure leaves no half-written tail.
  void flush();

private:
  static constexpr size_t kBlockBytes = size_t{1} << 16;
  static constexpr size_t kLongestInteger = 20;

  JsonWriter& rawAfterFlush(std::string_view text);

  Sink sink_;
  std::vector<char> buffer_;
  size_t used_ = 0;
};

}  // namespace metatrace
