#include "metatrace/formats/zip.h"

#include "metatrace/symbolic/errors.h"

#include <libdeflate.h>
#include <minizip/unzip.h>

#include <cstring>

namespace metatrace {

/// Lets minizip read from memory.
struct ZipArchive::Stream {
  std::string_view bytes;
  uint64_t position = 0;
  bool ranPastEnd = false;
  std::unique_ptr<void, int (*)(unzFile)> file{nullptr, unzClose};
};

namespace {

using Stream = ZipArchive::Stream;

constexpr uint64_t kLargestInflated = uint64_t{1} << 32;
/// Deflate cannot shrink data further, so a larger claim is refused before memory is set aside for it.
constexpr uint64_t kBestDeflateRatio = 1032;
constexpr size_t kLongestName = UINT16_MAX;

uLong readBytes(void* opaque, void*, void* target, uLong count) {
  Stream& stream = *static_cast<Stream*>(opaque);
  const std::string_view part = stream.bytes.substr(std::min<uint64_t>(stream.position, stream.bytes.size()), count);
  std::memcpy(target, part.data(), part.size());
  stream.position += part.size();
  stream.ranPastEnd |= part.size() < count;
  return part.size();
}

long seek(void* opaque, void*, ZPOS64_T offset, int origin) {
  Stream& stream = *static_cast<Stream*>(opaque);
  if (origin == ZLIB_FILEFUNC_SEEK_CUR) offset += stream.position;
  if (origin == ZLIB_FILEFUNC_SEEK_END) offset += stream.bytes.size();
  stream.position = offset;
  return offset <= stream.bytes.size() ? 0 : -1;
}

unzFile open(Stream& stream) {
  zlib_filefunc64_def functions{};
  functions.opaque = &stream;
  functions.zopen64_file = [](void* opaque, const void*, int) { return opaque; };
  functions.zread_file = readBytes;
  functions.zseek64_file = seek;
  functions.ztell64_file = [](void* opaque, void*) -> ZPOS64_T { return static_cast<Stream*>(opaque)->position; };
  functions.zclose_file = [](void*, void*) { return 0; };
  functions.zerror_file = [](void* opaque, void*) { return static_cast<Stream*>(opaque)->ranPastEnd ? 1 : 0; };
  return unzOpen2_64("", &functions);
}

/// Where there are ZIP64 records, minizip does not look at the one that ends the file.
bool hasWholeEndRecord(std::string_view bytes) {
  constexpr size_t kEndRecordBytes = 22;
  const size_t start = bytes.rfind("PK\x05\x06");
  return start != std::string_view::npos && bytes.size() - start >= kEndRecordBytes;
}

bool inflate(std::string_view packed, char* target, size_t size) {
  const std::unique_ptr<libdeflate_decompressor, void (*)(libdeflate_decompressor*)> inflater(
      libdeflate_alloc_decompressor(), libdeflate_free_decompressor);
  if (!inflater) throw std::bad_alloc();
  return libdeflate_deflate_decompress(inflater.get(), packed.data(), packed.size(), target, size, nullptr) ==
         LIBDEFLATE_SUCCESS;
}

}  // namespace

ZipArchive::ZipArchive(std::string_view bytes) : bytes_(bytes), stream_(new Stream{bytes}) {
  stream_->file.reset(open(*stream_));
  unzFile file = stream_->file.get();
  if (!file || !hasWholeEndRecord(bytes))
    throw InputError("the zip has no directory at its end, so the file is probably cut short");

  std::string name(kLongestName, '\0');
  for (int status = unzGoToFirstFile(file); status != UNZ_END_OF_LIST_OF_FILE; status = unzGoToNextFile(file)) {
    unz_file_info64 info;
    if (status != UNZ_OK ||
        unzGetCurrentFileInfo64(file, &info, name.data(), name.size(), nullptr, 0, nullptr, 0) != UNZ_OK)
      throw InputError("the zip's directory is damaged");
    members_.push_back({name.substr(0, info.size_filename), info.uncompressed_size, unzGetOffset64(file)});
  }
}

ZipArchive::~ZipArchive() = default;

const ZipArchive::Member* ZipArchive::find(std::string_view name) const {
  for (const Member& member : members_)
    if (member.name == name) return &member;
  return nullptr;
}

std::string_view ZipArchive::read(const Member& member, std::string& buffer, size_t padding) {
  auto refuse = [&](const char* problem) { return InputError("the zip member " + member.name + " " + problem); };
  unzFile file = stream_->file.get();
  unz_file_info64 info;
  if (unzSetOffset64(file, member.entry) != UNZ_OK ||
      unzGetCurrentFileInfo64(file, &info, nullptr, 0, nullptr, 0, nullptr, 0) != UNZ_OK)
    throw refuse("is damaged");
  if ((info.flag & 1) != 0) throw refuse("is encrypted");
  const bool isStored = info.compression_method == 0;
  if (!isStored && info.compression_method != Z_DEFLATED) throw refuse("is compressed by a method other than deflate");
  if (unzOpenCurrentFile2(file, nullptr, nullptr, /*raw=*/1) != UNZ_OK) throw refuse("is damaged");
  const uint64_t start = unzGetCurrentFileZStreamPos64(file);
  unzCloseCurrentFile(file);
  if (start > bytes_.size() || info.compressed_size > bytes_.size() - start)
    throw refuse("runs past the end of the file");

  std::string_view contents = bytes_.substr(start, info.compressed_size);
  if (isStored ? contents.size() != member.size : member.size / kBestDeflateRatio > contents.size())
    throw refuse("is damaged");
  if (!isStored) {
    if (member.size > kLargestInflated) throw refuse("inflates to more than 4 GiB");
    buffer.resize(member.size + padding);
    if (!inflate(contents, buffer.data(), member.size)) throw refuse("is damaged");
    contents = {buffer.data(), member.size};
  } else if (bytes_.size() - start - contents.size() < padding) {
    buffer.assign(contents).append(padding, '\0');
    contents = {buffer.data(), member.size};
  }
  if (libdeflate_crc32(0, contents.data(), contents.size()) != info.crc) throw refuse("fails its CRC check");
  return contents;
}

}  // namespace metatrace
