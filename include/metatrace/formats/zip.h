#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

namespace metatrace {

/// The directory of a zip file that is in memory. Only the members that are asked for are touched.
class ZipArchive {
public:
  struct Member {
    std::string name;
    uint64_t size;
    /// Where its entry is in the central directory.
    uint64_t entry;
  };

  static bool hasSignature(std::string_view bytes) { return bytes.starts_with("PK"); }

  /// `bytes` must outlive the archive. Throws InputError if the directory is missing or damaged.
  explicit ZipArchive(std::string_view bytes);
  ZipArchive(const ZipArchive&) = delete;
  ZipArchive& operator=(const ZipArchive&) = delete;
  ~ZipArchive();

  const std::vector<Member>& members() const { return members_; }
  /// Null if there is none.
  const Member* find(std::string_view name) const;

  /// A member's contents, checked against its CRC, and followed by at least `padding` readable bytes. A stored member
  /// is not copied. Otherwise it is put in `buffer`. Throws InputError if it is damaged, or inflates beyond 4 GiB.
  std::string_view read(const Member& member, std::string& buffer, size_t padding = 0);

  struct Stream;

private:
  std::string_view bytes_;
  std::vector<Member> members_;
  std::unique_ptr<Stream> stream_;
};

}  // namespace metatrace
