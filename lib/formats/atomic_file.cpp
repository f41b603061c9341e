// LLVM's TempFile would do this, but it installs signal handlers, which a library must leave to its host.

#include "metatrace/formats/atomic_file.h"

#include "metatrace/formats/output_file.h"
#include "write_errors.h"

#include <fmt/core.h>
#include <sys/stat.h>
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

/// Empty if there is no such file yet.
static std::optional<mode_t> permissionsToKeep(const fs::path& path) {
  struct stat status = {};
  if (::stat(path.c_str(), &status) != 0) return std::nullopt;
  if (!S_ISREG(status.st_mode)) failToWrite(S_ISDIR(status.st_mode) ? "it is a folder" : "it is not a regular file");
  checkWritten(::access(path.c_str(), W_OK) == 0);
  return status.st_mode & ACCESSPERMS;
}

void writeFileAtomically(const std::string& path, std::string_view bytes) {
  writeFileAtomically(path, [&](const Sink& write) { write(bytes); });
}

void writeFileAtomically(const std::string& path, const ByteProducer& produce) {
  if (path.empty() || path.find('\0') != std::string::npos) failToWrite("that is not a file name");
  const std::optional<mode_t> permissions = permissionsToKeep(path);
  std::error_code error;
  const fs::path target = permissions ? fs::canonical(path, error) : fs::path(path);
  if (error) failToWrite(error.message());

  auto temporaryName = [&, attempt = 0U]() mutable {
    return target.parent_path() / fmt::format(".meta-trace-{}-{}.tmp", ::getpid(), attempt++);
  };
  // Another thread may take a signal, so the file has a name for as short a time as its file system allows.
  std::optional<HeldSignals> held;
  std::unique_ptr<OutputFile> file = OutputFile::createUnnamed(target.parent_path());
  if (!file) held.emplace();
  while (!file) file = OutputFile::create(temporaryName(), true);
  if (permissions) ::chmod(file->path().c_str(), *permissions);  // Some file systems have none, which is no failure.
  produce([&](std::string_view bytes) {
    file->write(bytes);
    if (held) held->check();
  });
  file->flush();
  if (!held) {
    held.emplace();
    for (bool isNamed = false; !isNamed;) isNamed = file->takeName(temporaryName());
  }
  held->check();
  file->finishAs(target);
  syncFolder(target.parent_path());
}

}  // namespace metatrace
