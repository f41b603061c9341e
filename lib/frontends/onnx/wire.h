#pragma once

// Protobuf's fields. Protozero's own reader keeps lengths in 32 bits, which a graph of over 4 GiB exceeds.

#include "metatrace/support/errors.h"

#include <protozero/buffer_string.hpp>
#include <protozero/types.hpp>
#include <protozero/varint.hpp>

#include <cstring>
#include <string_view>
#include <utility>

namespace metatrace::onnx {

using WireType = protozero::pbf_wire_type;

[[noreturn]] inline void throwDamaged() { throw InputError("the ONNX model is cut short or damaged"); }

/// Protobuf would merge the parts, but no serializer writes them.
[[noreturn]] inline void throwRepeated(std::string_view what) {
  throw InputError("the ONNX model gives " + std::string(what) + " twice, and such parts are not merged");
}

inline uint64_t takeLongVarint(std::string_view& bytes) {
  try {
    const char* next = bytes.data();
    const uint64_t value = protozero::decode_varint(&next, next + bytes.size());
    bytes.remove_prefix(next - bytes.data());
    return value;
  } catch (const protozero::exception&) {
    throwDamaged();
  }
}

/// Most keys and lengths take one byte or two.
[[gnu::always_inline]] inline uint64_t takeVarint(std::string_view& bytes) {
  if (bytes.size() < 2 || (bytes[0] & bytes[1] & 0x80) != 0) return takeLongVarint(bytes);
  const bool isShort = (bytes[0] & 0x80) == 0;
  const uint64_t value = isShort ? bytes[0] : (bytes[0] & 0x7F) | bytes[1] << 7;
  bytes.remove_prefix(isShort ? 1 : 2);
  return value;
}

/// Steps through the fields of a message. Each method throws InputError if the bytes do not fit it.
class Fields {
public:
  explicit Fields(std::string_view message) : rest_(message) {}

  [[gnu::always_inline]] bool next() {
    if (rest_.empty()) return false;
    start_ = rest_.data();
    const uint64_t key = takeVarint(rest_);
    number_ = key >> 3;
    type_ = static_cast<WireType>(key & 7);
    if (number_ == 0) throwDamaged();
    switch (type_) {
    case WireType::varint: integer_ = static_cast<int64_t>(takeVarint(rest_)); break;
    case WireType::length_delimited: take(takeVarint(rest_)); break;
    case WireType::fixed32: take(4); break;
    case WireType::fixed64: take(8); break;
    default: throwDamaged();
    }
    return true;
  }

  uint64_t number() const { return number_; }
  /// With its key.
  std::string_view whole() const { return {start_, rest_.data()}; }
  int64_t integer() const { return type_ == WireType::varint ? integer_ : (throwDamaged(), 0); }
  /// A string, or a message.
  std::string_view bytes() const { return type_ == WireType::length_delimited ? payload_ : (throwDamaged(), ""); }

  /// A repeated number may be packed or not.
  template <class Visit>
  void forEachInteger(const Visit& visit) const {
    if (type_ == WireType::varint) return void(visit(integer_));
    for (std::string_view packed = bytes(); !packed.empty();) visit(static_cast<int64_t>(takeVarint(packed)));
  }
  template <class Real, class Visit>
  void forEachReal(const Visit& visit) const {
    if (type_ == WireType::varint || payload_.size() % sizeof(Real) != 0) throwDamaged();
    for (size_t at = 0; at < payload_.size(); at += sizeof(Real)) {
      Real value = 0;
      std::memcpy(&value, payload_.data() + at, sizeof value);
      visit(value);
    }
  }

private:
  [[gnu::always_inline]] void take(uint64_t length) {
    if (length > rest_.size()) throwDamaged();
    payload_ = {rest_.data(), length};
    rest_.remove_prefix(length);
  }

  std::string_view rest_, payload_;
  const char* start_ = nullptr;
  uint64_t number_ = 0;
  int64_t integer_ = 0;
  WireType type_ = WireType::unknown;
};

/// The last field of that number, which is a string. Empty if there is none.
inline std::string_view bytesIn(std::string_view message, uint64_t number) {
  std::string_view found;
  for (Fields field(message); field.next();)
    if (field.number() == number) found = field.bytes();
  return found;
}

/// The only field of that number, which is a message. Empty if there is none.
inline std::string_view messageIn(std::string_view message, uint64_t number, std::string_view what) {
  std::string_view found;
  for (Fields field(message); field.next();)
    if (field.number() == number && std::exchange(found, field.bytes()).data()) throwRepeated(what);
  return found;
}

inline std::string integerField(uint64_t number, uint64_t value) {
  std::string field;
  protozero::add_varint_to_buffer(&field, number << 3);
  protozero::add_varint_to_buffer(&field, value);
  return field;
}

/// What goes before a string or a message of that length.
inline std::string fieldHeader(uint64_t number, uint64_t length) {
  std::string header = integerField(number, length);
  header[0] = static_cast<char>(header[0] | static_cast<char>(WireType::length_delimited));
  return header;
}

inline std::string bytesField(uint64_t number, std::string_view bytes) {
  return fieldHeader(number, bytes.size()).append(bytes);
}

}  // namespace metatrace::onnx
