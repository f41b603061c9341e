#pragma once

#include "metatrace/formats/byte_source.h"

namespace metatrace {

/// The checksum of a member. For text of hundreds of bytes it is also the fastest hash here.
uint32_t crc32Of(std::string_view bytes);

/// The directory of a zip file. Only the members that are asked for are touched.
class ZipArchive {
public:
  struct Member {
    /// With slashes, also where a tool of Windows wrote backslashes.
    std::string name;
    uint64_t size;
    uint64_t packedSize;
    /// Where its local header is.
    uint64_t header;
    uint32_t crc;
    uint16_t flags;
    uint16_t method;
  };

  static bool hasSignature(std::string_view bytes) { return bytes.starts_with("PK"); }

  /// `bytes` must outlive the archive. Each throws InputError if the directory is missing or damaged.
  explicit ZipArchive(std::string_view bytes);
  explicit ZipArchive(Source source);

  const std::vector<Member>& members() const { return members_; }
  /// Null if there is none. Throws InputError if there are two, since readers differ in which they take.
  const Member* find(std::string_view name) const;
  /// What PyTorch program this is, for an error message: "a TorchScript file". Empty if it is none.
  std::string_view describeProgram() const;

  /// A member's contents, checked against its CRC, and followed by at least `padding` readable bytes. A stored member
  /// of a zip in memory is not copied. Any other is put in `buffer`. Throws InputError if it is damaged, or inflates
  /// beyond 4 GiB.
  std::string_view read(const Member& member, std::string& buffer, size_t padding = 0) const;
  /// A member of any size, to be read in parts. It may outlive the archive. A CRC of 0 is not checked, since that is
  /// what PyTorch writes when it is told to compute none.
  std::shared_ptr<CheckedBytes> open(const Member& member) const;

private:
  /// Where a member's data starts.
  uint64_t locate(const Member& member) const;

  Source source_;
  /// Empty unless the zip is in memory.
  std::string_view bytes_;
  std::vector<Member> members_;
};

}  // namespace metatrace
