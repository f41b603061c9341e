// LLVM's TempFile would do this, but it installs signal handlers, which a library must leave to its host.

#include "metatrace/formats/atomic_file.h"

#include "metatrace/formats/output_file.h"
#include "metatrace/support/interruption.h"
#include "write_errors.h"

#include <fmt/core.h>
#include <unistd.h>

#include <csignal>
#include <filesystem>

namespace metatrace {

namespace fs = std::filesystem;

namespace {

/// Holds back, from this thread, the signals that would end the process before a temporary file is removed.
class HeldSignals {
public:
  HeldSignals() {
    sigset_t blocked;
    ::pthread_sigmask(SIG_BLOCK, nullptr, &blocked);
    ::sigemptyset(&held_);
    for (const int signal : {SIGINT, SIGTERM, SIGHUP, SIGXFSZ}) {
      struct sigaction action = {};
      ::sigaction(signal, nullptr, &action);
      if (action.sa_handler == SIG_DFL && ::sigismember(&blocked, signal) == 0) ::sigaddset(&held_, signal);
    }
    ::pthread_sigmask(SIG_BLOCK, &held_, nullptr);
  }
  HeldSignals(const HeldSignals&) = delete;
  HeldSignals& operator=(const HeldSignals&) = delete;
  ~HeldSignals() { ::pthread_sigmask(SIG_UNBLOCK, &held_, nullptr); }

  /// Throws if one has come, so that the stack unwinds to where it is let through.
  void check() const {
    sigset_t pending;
    ::sigpending(&pending);
    ::sigandset(&pending, &pending, &held_);
    if (::sigisemptyset(&pending) == 0) failToWrite("a signal came");
  }

private:
  sigset_t held_ = {};
};

}  // namespace

static fs::path inRealFolder(const fs::path& path) {
  std::error_code error;
  return fs::weakly_canonical(fs::absolute(path, error).parent_path(), error) / path.filename();
}

/// The system's links, such as /dev/stdout, stand for a file that the caller has open.
static bool standsForOpenFile(const fs::path& path) {
  std::error_code error;
  const std::string folder = inRealFolder(path).parent_path();
  return (folder == "/dev" || folder.starts_with("/proc/")) && fs::is_symlink(path, error);
}

fs::path placeOf(const fs::path& path) {
  std::error_code error;
  return standsForOpenFile(path) ? fs::canonical(path, error) : inRealFolder(path);
}

/// The name that the new file takes. Throws if what has it now must not be replaced.
static fs::path nameToReplace(const fs::path& path) {
  std::error_code error;
  const fs::file_status status = fs::status(path, error);
  if (fs::exists(status) && !fs::is_regular_file(status))
    failToWrite(fs::is_directory(status) ? "it is a folder" : "it is not a regular file");
  if (!standsForOpenFile(path)) {
    if (fs::exists(status) && !fs::is_symlink(path, error)) checkWritten(::access(path.c_str(), W_OK) == 0);
    return path;
  }
  fs::path open = placeOf(path);
  if (open.empty()) failToWrite("it stands for an open file that has no name");
  if (fs::file_size(open, error) != 0)
    failToWrite(fmt::format("it stands for {}, which holds other output", open.string()));
  return open;
}

void writeFileAtomically(const std::string& path, std::string_view bytes) {
  writeFileAtomically(path, [&](const Sink& write) { write(bytes); });
}

void writeFileAtomically(const std::string& path, const ByteProducer& produce,
                         const std::optional<Permissions>& ifNew) {
  if (path.empty() || path.find('\0') != std::string::npos) failToWrite("that is not a file name");
  const fs::path target = nameToReplace(path);
  std::optional<Permissions> permissions = Permissions::of(path);
  if (!permissions) permissions = ifNew;

  auto temporaryName = [&, attempt = 0U]() mutable {
    return target.parent_path() / fmt::format(".meta-trace-{}-{}.tmp", ::getpid(), attempt++);
  };
  // Another thread may take a signal, so the file has a name for as short a time as its file system allows.
  std::optional<HeldSignals> held;
  std::unique_ptr<OutputFile> file = OutputFile::createUnnamed(target.parent_path(), permissions);
  if (!file) held.emplace();
  while (!file) file = OutputFile::create(temporaryName(), true, permissions);
  produce([&](std::string_view bytes) {
    file->write(bytes);
    if (held) held->check();
  });
  file->flush();
  checkInterruptionNow();
  if (!held) {
    held.emplace();
    for (bool isNamed = false; !isNamed;) isNamed = file->takeName(temporaryName());
  }
  held->check();
  file->finishAs(target);
  syncFolder(target.parent_path());
}

}  // namespace metatrace
