#pragma once

#include <sys/types.h>

#include <optional>
#include <span>
#include <string>

namespace metatrace {

/// Who may use a file. A new file takes them over from the one that it replaces.
struct Permissions {
  mode_t mode;
  uid_t owner;
  gid_t group;
  /// The POSIX access control list, as the kernel stores it.
  std::string acl;

  /// Those of the first regular file among `paths`, less what any of the others denies. Symbolic links are followed.
  static std::optional<Permissions> of(std::span<const std::string> paths);
  static std::optional<Permissions> of(const std::string& path) { return of({&path, 1}); }

  /// Where the group cannot be set, the file's own group gets no more than everybody else.
  void applyTo(int descriptor) const;
};

}  // namespace metatrace
