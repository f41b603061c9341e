// LLVM's TempFile would do this, but it installs signal handlers, which a library must leave to its host.

#include "metatrace/formats/atomic_file.h"

#include "metatrace/formats/output_file.h"
#include "write_errors.h"

#include <fmt/core.h>
#include <sys/stat.h>
#include <unistd.h>

#include <filesystem>

namespace metatrace {

namespace fs = std::filesystem;

/// Empty if there is no such file yet.
static std::optional<mode_t> permissionsToKeep(const fs::path& path) {
  struct stat status = {};
  if (::stat(path.c_str(), &status) != 0) return std::nullopt;
  if (!S_ISREG(status.st_mode)) failToWrite(S_ISDIR(status.st_mode) ? "it is a folder" : "it is not a regular file");
  checkWritten(::access(path.c_str(), W_OK) == 0);
  return status.st_mode & ACCESSPERMS;
}

void writeFileAtomically(const std::string& path, std::string_view bytes) {
  writeFileAtomically(path, [&](const ByteSink& write) { write(bytes); });
}

void writeFileAtomically(const std::string& path, const ByteProducer& produce) {
  if (path.empty() || path.find('\0') != std::string::npos) failToWrite("that is not a file name");
  const std::optional<mode_t> permissions = permissionsToKeep(path);
  std::error_code error;
  const fs::path target = permissions ? fs::canonical(path, error) : fs::path(path);
  if (error) failToWrite(error.message());

  std::unique_ptr<OutputFile> file;
  for (unsigned attempt = 0; !file; ++attempt)
    file = OutputFile::create(target.parent_path() / fmt::format(".meta-trace-{}-{}.tmp", ::getpid(), attempt), true);
  if (permissions) ::chmod(file->path().c_str(), *permissions);  // Some file systems have none, which is no failure.
  produce([&](std::string_view bytes) { file->write(bytes); });
  file->finishAs(target);
  syncFolder(target.parent_path());
}

}  // namespace metatrace
