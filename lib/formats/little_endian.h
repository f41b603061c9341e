#pragma once

#include <bit>
#include <cstring>
#include <string>

namespace metatrace {

static_assert(std::endian::native == std::endian::little, "files and tensors are taken to be little-endian");

template <class Number>
Number readLittleEndian(const char* bytes) {
  Number number;
  std::memcpy(&number, bytes, sizeof(number));
  return number;
}

/// Appends each number in as many bytes as its type has.
template <class... Numbers>
void appendLittleEndian(std::string& bytes, Numbers... numbers) {
  (bytes.append(reinterpret_cast<const char*>(&numbers), sizeof(numbers)), ...);
}

}  // namespace metatrace
