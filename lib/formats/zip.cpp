// The records are those of PKWARE's APPNOTE, sections 4.3 and 4.5.3. No library of Debian 12 serves: its minizip
// misreads sizes and offsets from 4 GiB on, and libzip does not tell where a member's data lies.

#include "metatrace/formats/zip.h"

#include "little_endian.h"
#include "metatrace/support/errors.h"

#include <libdeflate.h>

#include <algorithm>
#include <utility>

namespace metatrace {
namespace {

constexpr uint64_t kLargestInflated = uint64_t{1} << 32;
/// Deflate cannot shrink data further, so a larger claim is refused before memory is set aside for it.
constexpr uint64_t kBestDeflateRatio = 1032;
constexpr uint64_t kLargestDirectory = uint64_t{1} << 30;
constexpr uint16_t kStored = 0;
constexpr uint16_t kDeflated = 8;

/// In a file that is cut short, the end record that is found may be that of a zip inside it.
[[noreturn]] void refuseDirectory() { throw InputError("the zip's directory is damaged, or the file is cut short"); }

std::string subjectOf(const ZipArchive::Member& member) { return "the zip member " + member.name; }

std::string withSlashes(std::string_view name) {
  std::string result(name);
  std::ranges::replace(result, '\\', '/');
  return result;
}

/// Takes a record's fields in turn.
struct Fields {
  std::string_view take(size_t count) {
    if (count > rest.size()) refuseDirectory();
    return std::exchange(rest, rest.substr(count)).substr(0, count);
  }
  template <class T>
  T number() {
    return readLittleEndian<T>(take(sizeof(T)).data());
  }
  Fields& skip(size_t count) {
    take(count);
    return *this;
  }
  Fields& expect(std::string_view signature) {
    if (take(signature.size()) != signature) refuseDirectory();
    return *this;
  }

  std::string_view rest;
};

/// A comment may follow it. That, and the record's own numbers, may hold its signature again.
uint64_t findEndRecord(ByteSource& source) {
  constexpr uint64_t kEndRecordBytes = 22;
  for (const uint64_t comment : {0, UINT16_MAX}) {
    const uint64_t start = source.size() - std::min(source.size(), kEndRecordBytes + comment);
    const std::string end = source.readUpTo(start, UINT64_MAX);
    for (size_t at = end.size(); at > 0 && (at = end.rfind("PK\5\6", at - 1)) != std::string::npos;)
      if (const size_t after = at + kEndRecordBytes;
          after <= end.size() && readLittleEndian<uint16_t>(&end[after - 2]) <= end.size() - after)
        return start + at;
  }
  throw InputError("the zip has no directory at its end, so the file is probably cut short");
}

std::string readDirectory(ByteSource& source) {
  constexpr uint64_t kLocatorBytes = 20;
  const uint64_t end = findEndRecord(source);
  const std::string locator = source.readUpTo(end - std::min(end, kLocatorBytes), kLocatorBytes);
  const bool isZip64 = locator.starts_with("PK\6\7");
  const std::string record = source.readUpTo(isZip64 ? Fields{locator}.skip(8).number<uint64_t>() : end, 56);
  Fields fields{record};
  isZip64 ? fields.expect("PK\6\6").skip(36) : fields.skip(12);
  const uint64_t size = isZip64 ? fields.number<uint64_t>() : fields.number<uint32_t>();
  const uint64_t start = isZip64 ? fields.number<uint64_t>() : fields.number<uint32_t>();
  if (start > end || size > end - start || size > kLargestDirectory) refuseDirectory();
  return source.readUpTo(start, size);
}

ZipArchive::Member readMember(Fields& fields) {
  ZipArchive::Member member{};
  member.flags = fields.expect("PK\1\2").skip(4).number<uint16_t>();
  member.method = fields.number<uint16_t>();
  member.crc = fields.skip(4).number<uint32_t>();
  member.packedSize = fields.number<uint32_t>();
  member.size = fields.number<uint32_t>();
  const auto nameLength = fields.number<uint16_t>();
  const auto extraLength = fields.number<uint16_t>();
  const auto commentLength = fields.number<uint16_t>();
  member.header = fields.skip(8).number<uint32_t>();
  member.name = withSlashes(fields.take(nameLength));
  for (Fields extra{fields.take(extraLength)}; extra.rest.size() >= 4;) {
    const bool isZip64 = extra.number<uint16_t>() == 1;
    Fields block{extra.take(extra.number<uint16_t>())};
    for (uint64_t* field : {&member.size, &member.packedSize, &member.header})
      if (isZip64 && *field == UINT32_MAX) *field = block.number<uint64_t>();
  }
  fields.skip(commentLength);
  return member;
}

bool inflate(std::string_view packed, char* target, size_t size) {
  const std::unique_ptr<libdeflate_decompressor, void (*)(libdeflate_decompressor*)> inflater(
      libdeflate_alloc_decompressor(), libdeflate_free_decompressor);
  if (!inflater) throw std::bad_alloc();
  return libdeflate_deflate_decompress(inflater.get(), packed.data(), packed.size(), target, size, nullptr) ==
         LIBDEFLATE_SUCCESS;
}

}  // namespace

ZipArchive::ZipArchive(std::string_view bytes) : ZipArchive(sourceOf(bytes)) { bytes_ = bytes; }

ZipArchive::ZipArchive(Source source) : source_(std::move(source)) {
  const std::string directory = readDirectory(*source_);
  for (Fields fields{directory}; !fields.rest.empty();) members_.push_back(readMember(fields));
}

const ZipArchive::Member* ZipArchive::find(std::string_view name) const {
  const Member* found = nullptr;
  for (const Member& member : members_)
    if (member.name == name && std::exchange(found, &member)) throw InputError(subjectOf(member) + " is there twice");
  return found;
}

std::string_view ZipArchive::describeProgram() const {
  for (const Member& member : members_) {
    const std::string_view file = std::string_view(member.name).substr(member.name.rfind('/') + 1);
    if (file == "constants.pkl") return "a TorchScript file";
    if (file == "archive_format" || file == "serialized_exported_program.json") return "a .pt2 file of torch.export";
  }
  return {};
}

uint64_t ZipArchive::locate(const Member& member) const {
  constexpr size_t kHeaderBytes = 30;
  auto refuse = [&](const char* problem) { return InputError(subjectOf(member) + problem); };
  if ((member.flags & 1) != 0) throw refuse(" is encrypted");
  if (member.method != kStored && member.method != kDeflated)
    throw refuse(" is compressed by a method other than deflate");
  const std::string header = source_->readUpTo(member.header, kHeaderBytes + member.name.size());
  if (header.size() < kHeaderBytes || !header.starts_with("PK\3\4") ||
      withSlashes(header.substr(kHeaderBytes)) != member.name)
    throw refuse(" is damaged");
  Fields lengths = Fields{header}.skip(26);
  const uint64_t nameEnd = member.header + kHeaderBytes + lengths.number<uint16_t>();
  const uint64_t start = nameEnd + lengths.number<uint16_t>();
  if (start > source_->size() || member.packedSize > source_->size() - start)
    throw refuse(" runs past the end of the file");
  if (member.method == kStored ? member.packedSize != member.size : member.size / kBestDeflateRatio > member.packedSize)
    throw refuse(" is damaged");
  return start;
}

std::string_view ZipArchive::read(const Member& member, std::string& buffer, size_t padding) const {
  const uint64_t start = locate(member);
  const std::string copy = bytes_.empty() ? source_->readUpTo(start, member.packedSize) : "";
  std::string_view contents = bytes_.empty() ? copy : bytes_.substr(start, member.packedSize);
  if (member.method == kDeflated) {
    if (member.size > kLargestInflated) throw InputError(subjectOf(member) + " inflates to more than 4 GiB");
    buffer.resize(member.size + padding);
    if (!inflate(contents, buffer.data(), member.size)) throw InputError(subjectOf(member) + " is damaged");
    contents = {buffer.data(), member.size};
  } else if (bytes_.empty() || bytes_.size() - start - contents.size() < padding) {
    buffer.assign(contents).append(padding, '\0');
    contents = {buffer.data(), member.size};
  }
  if (crc32Of(contents) != member.crc) throw InputError(subjectOf(member) + " fails its CRC check");
  return contents;
}

std::shared_ptr<CheckedBytes> ZipArchive::open(const Member& member) const {
  const Source packed = windowOf(source_, locate(member), member.packedSize);
  return std::make_shared<CheckedBytes>(member.method == kStored ? packed : inflated(packed, member.size),
                                        member.crc == 0 ? std::nullopt : std::optional(member.crc), subjectOf(member));
}

uint32_t crc32Of(std::string_view bytes) { return libdeflate_crc32(0, bytes.data(), bytes.size()); }

}  // namespace metatrace
