// The records are those of PKWARE's APPNOTE, section 4.3. Libraries' writers cannot align a member's data.

#include "zip_writer.h"

#include "little_endian.h"
#include "metatrace/support/errors.h"

#include <fmt/core.h>
#include <libdeflate.h>

namespace metatrace {
namespace {

using U16 = uint16_t;
using U32 = uint32_t;

constexpr uint64_t kDataAlignment = 64;
/// A piece is still in the processor's cache when it is written after being summed.
constexpr size_t kSummedPiece = size_t{1} << 20;
constexpr U16 kVersion = 45;
/// The CRC follows the data, and names are UTF-8.
constexpr U16 kFlags = 0x0808;
/// The first day that the format has, so that equal contents give equal files.
constexpr U32 kTimestamp = 0x00210000;

template <class T>
T saturated(uint64_t number) {
  return static_cast<T>(std::min<uint64_t>(number, std::numeric_limits<T>::max()));
}

/// The extra block that holds the numbers which do not fit their own fields.
std::string zip64Block(uint64_t size, uint64_t offset) {
  std::string numbers;
  if (size >= UINT32_MAX) appendLittleEndian(numbers, size, size);
  if (offset >= UINT32_MAX) appendLittleEndian(numbers, offset);
  std::string block;
  if (!numbers.empty()) appendLittleEndian(block, U16{1}, static_cast<U16>(numbers.size()));
  return block + numbers;
}

}  // namespace

void ZipWriter::emit(std::string_view bytes) {
  sink_(bytes);
  offset_ += bytes.size();
}

void ZipWriter::add(std::string_view name, std::string_view bytes) {
  add(name, bytes.size(), [&](const Sink& sink) { sink(bytes); });
}

void ZipWriter::add(std::string_view name, uint64_t size, const ByteProducer& produce) {
  constexpr size_t kFixedHeaderBytes = 30 + 4;
  const uint64_t start = offset_;
  const auto nameLength = static_cast<U16>(name.size());
  std::string extra = zip64Block(size, 0);
  const uint64_t padding = -(start + kFixedHeaderBytes + name.size() + extra.size()) % kDataAlignment;
  appendLittleEndian(extra, 'F', 'B', static_cast<U16>(padding));
  extra.append(padding, 'Z');
  std::string record = "PK\3\4";
  appendLittleEndian(record, kVersion, kFlags, U16{0}, kTimestamp, U32{0}, U32{0}, U32{0}, nameLength,
                     static_cast<U16>(extra.size()));
  emit(record.append(name).append(extra));

  U32 crc = 0;
  const uint64_t dataStart = offset_;
  produce([&](std::string_view bytes) {
    while (!bytes.empty()) {
      const std::string_view piece = bytes.substr(0, kSummedPiece);
      crc = libdeflate_crc32(crc, piece.data(), piece.size());
      emit(piece);
      bytes.remove_prefix(piece.size());
    }
  });
  if (offset_ - dataStart != size)
    throw InputError(fmt::format("{} was given {} bytes instead of {}", name, offset_ - dataStart, size));

  const U32 shortSize = saturated<U32>(size);
  record = "PK\7\x08";
  size >= UINT32_MAX ? appendLittleEndian(record, crc, size, size)
                     : appendLittleEndian(record, crc, shortSize, shortSize);
  emit(record);

  extra = zip64Block(size, start);
  directory_ += "PK\1\2";
  appendLittleEndian(directory_, kVersion, kVersion, kFlags, U16{0}, kTimestamp, crc, shortSize, shortSize, nameLength,
                     static_cast<U16>(extra.size()), U16{0}, U16{0}, U16{0}, U32{0}, saturated<U32>(start));
  directory_.append(name).append(extra);
  ++members_;
}

void ZipWriter::finish() {
  const uint64_t start = offset_;
  const uint64_t size = directory_.size();
  directory_ += "PK\6\6";
  appendLittleEndian(directory_, uint64_t{44}, kVersion, kVersion, U32{0}, U32{0}, members_, members_, size, start);
  directory_ += "PK\6\7";
  appendLittleEndian(directory_, U32{0}, start + size, U32{1});
  directory_ += "PK\5\6";
  appendLittleEndian(directory_, U32{0}, saturated<U16>(members_), saturated<U16>(members_), saturated<U32>(size),
                     saturated<U32>(start), U16{0});
  emit(directory_);
}

}  // namespace metatrace
