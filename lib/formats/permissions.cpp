#include "metatrace/formats/permissions.h"

#include <sys/stat.h>
#include <sys/xattr.h>
#include <unistd.h>

#include <algorithm>

namespace metatrace {

constexpr const char* kAclAttribute = "system.posix_acl_access";

std::optional<Permissions> Permissions::of(std::span<const std::string> paths) {
  std::optional<Permissions> found;
  for (const std::string& path : paths) {
    struct stat status = {};
    if (::stat(path.c_str(), &status) != 0 || !S_ISREG(status.st_mode)) continue;
    if (found) {
      found->mode &= status.st_mode;
      continue;
    }
    std::string acl(std::max<ssize_t>(::getxattr(path.c_str(), kAclAttribute, nullptr, 0), 0), '\0');
    if (!acl.empty()) ::getxattr(path.c_str(), kAclAttribute, acl.data(), acl.size());
    found = {status.st_mode & ACCESSPERMS, status.st_uid, status.st_gid, std::move(acl)};
  }
  return found;
}

// Some file systems have no permissions, so a call that fails here is no failure to write.
void Permissions::applyTo(int descriptor) const {
  const bool hasGroup = ::fchown(descriptor, owner, group) == 0 || ::fchown(descriptor, -1, group) == 0;
  ::fremovexattr(descriptor, kAclAttribute);  // One that the folder passed on.
  // With a list, the group's bits are its mask, and may allow more than the group had.
  const bool hasAcl = acl.empty() || ::fsetxattr(descriptor, kAclAttribute, acl.data(), acl.size(), 0) == 0;
  ::fchmod(descriptor, hasGroup && hasAcl ? mode : mode & (~S_IRWXG | (mode & S_IRWXO) << 3));
}

}  // namespace metatrace
