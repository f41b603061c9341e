#include "process.h"

#include <llvm/ADT/ScopeExit.h>
#include <llvm/ADT/StringExtras.h>
#include <pthread.h>
#include <sys/random.h>

#include <csignal>
#include <system_error>
#include <thread>

namespace metatrace::sharing {

static std::mutex tablesMutex;

std::mutex& processLock() {
  [[maybe_unused]] static const int registered =
      ::pthread_atfork([] { tablesMutex.lock(); }, [] { tablesMutex.unlock(); }, [] { tablesMutex.unlock(); });
  return tablesMutex;
}

void failedTo(const char* what) {
  throw std::system_error(errno, std::generic_category(), std::string("failed to ") + what);
}

std::string randomName() {
  uint8_t bytes[16];
  if (::getentropy(bytes, sizeof(bytes)) != 0) failedTo("get random bytes");
  return llvm::toHex(bytes, /*LowerCase=*/true);
}

void startThread(const char* name, std::function<void()> work) {
  sigset_t all;
  sigset_t earlier;
  ::sigfillset(&all);
  ::pthread_sigmask(SIG_SETMASK, &all, &earlier);
  const auto restoring = llvm::make_scope_exit([&] { ::pthread_sigmask(SIG_SETMASK, &earlier, nullptr); });
  std::thread([name, work = std::move(work)] {
    ::pthread_setname_np(::pthread_self(), name);
    work();
  }).detach();
}

}  // namespace metatrace::sharing
