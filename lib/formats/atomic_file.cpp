// LLVM's TempFile would do this, but it installs signal handlers, which a library must leave to its host.

#include "metatrace/formats/atomic_file.h"

#include "metatrace/symbolic/errors.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <llvm/ADT/ScopeExit.h>
#include <sys/stat.h>
#include <unistd.h>

#include <filesystem>
#include <optional>
#include <utility>

namespace metatrace {
namespace {

namespace fs = std::filesystem;

[[noreturn]] void fail(std::string_view reason) { throw InputError(fmt::format("it cannot be written: {}", reason)); }

void check(bool hasSucceeded) {
  if (!hasSucceeded) fail(std::generic_category().message(errno));
}

/// Empty if there is no such file yet.
std::optional<mode_t> permissionsToKeep(const fs::path& path) {
  struct stat status = {};
  if (::stat(path.c_str(), &status) != 0) return std::nullopt;
  if (!S_ISREG(status.st_mode)) fail(S_ISDIR(status.st_mode) ? "it is a folder" : "it is not a regular file");
  check(::access(path.c_str(), W_OK) == 0);
  return status.st_mode & ACCESSPERMS;
}

/// A new file, open for writing.
std::pair<fs::path, int> createIn(const fs::path& folder) {
  for (unsigned attempt = 0;; ++attempt) {
    const fs::path path = folder / fmt::format(".meta-trace-{}-{}.tmp", ::getpid(), attempt);
    const int file = ::open(path.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, DEFFILEMODE);
    if (file >= 0) return {path, file};
    if (errno == ENOENT) fail(fmt::format("there is no folder {}", folder.string()));
    check(errno == EEXIST);
  }
}

void writeAll(int file, std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t written = ::write(file, bytes.data(), bytes.size());
    check(written >= 0 || errno == EINTR);
    if (written > 0) bytes.remove_prefix(written);
  }
}

}  // namespace

void writeFileAtomically(const std::string& path, std::string_view bytes) {
  writeFileAtomically(path, [&](const ByteSink& write) { write(bytes); });
}

void writeFileAtomically(const std::string& path, const std::function<void(const ByteSink&)>& produce) {
  if (path.empty() || path.find('\0') != std::string::npos) fail("that is not a file name");
  const std::optional<mode_t> permissions = permissionsToKeep(path);
  std::error_code error;
  const fs::path target = permissions ? fs::canonical(path, error) : fs::path(path);
  if (error) fail(error.message());

  const std::pair<fs::path, int> created = createIn(target.parent_path());
  const fs::path& temporary = created.first;
  const int file = created.second;
  const auto closing = llvm::make_scope_exit([&] { ::close(file); });
  auto removal = llvm::make_scope_exit([&] { ::unlink(temporary.c_str()); });
  if (permissions) ::fchmod(file, *permissions);  // Some file systems have none, which is no reason to fail.
  produce([&](std::string_view bytes) { writeAll(file, bytes); });
  check(::fsync(file) == 0);
  check(::rename(temporary.c_str(), target.c_str()) == 0);
  removal.release();
}

}  // namespace metatrace
