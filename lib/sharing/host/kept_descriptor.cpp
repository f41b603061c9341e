#include "host/kept_descriptor.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <semaphore.h>
#include <sys/resource.h>
#include <sys/syscall.h>

#include <deque>

namespace metatrace::sharing {

/// Use it under the process lock. Its thread makes bare system calls, since a sanitizer would take its numbers for
/// those of the process's table.
class Shelf {
public:
  Shelf() {
    ::sem_init(&asked_, 0, 0);
    ::sem_init(&answered_, 0, 0);
    startThread("metatrace-shelf", [this] {
      while (true) {
        waitFor(asked_);
        request_();
        ::sem_post(&answered_);
      }
    });
    ask([&] {
      constexpr unsigned kUnshare = 2;
      char path[64];
      const ssize_t length = ::readlink("/proc/thread-self", path, sizeof(path));
      if (length > 0 && ::syscall(SYS_close_range, 0, ~0U, kUnshare) == 0)
        folder_ = fmt::format("/proc/{}/fd/", std::string_view(path, length));
    });
  }

  bool isOurs() const { return process_ == ::getpid(); }
  /// It is not before Linux 5.9, or without /proc.
  bool works() const { return !folder_.empty(); }
  bool isFull() const { return isFull_; }
  std::string pathOf(int number) const { return folder_ + std::to_string(number); }

  /// The number on the shelf, or -1.
  int put(int descriptor) {
    const std::string path = fmt::format("/proc/self/fd/{}", descriptor);
    int number = -1;
    ask([&] {
      number = static_cast<int>(::syscall(SYS_openat, AT_FDCWD, path.c_str(), O_RDWR | O_CLOEXEC));
      isFull_ = number < 0 && errno == EMFILE;
    });
    return number;
  }

  void remove(int number) {
    ask([&] { ::syscall(SYS_close, number); });
    isFull_ = false;
  }

private:
  static void waitFor(sem_t& semaphore) {
    while (::sem_wait(&semaphore) != 0) {
    }
  }

  void ask(std::function<void()> request) {
    request_ = std::move(request);
    ::sem_post(&asked_);
    waitFor(answered_);
  }

  const pid_t process_ = ::getpid();
  std::string folder_;
  bool isFull_ = false;
  std::function<void()> request_;
  sem_t asked_;
  sem_t answered_;
};

static size_t directCount = 0;

/// Null and -1 if no shelf takes it.
static std::pair<Shelf*, int> shelve(int descriptor) {
  static auto& shelves = *new std::deque<Shelf>;
  for (size_t i = 0;; ++i) {
    const bool isNew = i == shelves.size();
    Shelf& shelf = isNew ? shelves.emplace_back() : shelves[i];
    if (!shelf.isOurs() || shelf.isFull()) continue;
    if (const int number = shelf.works() ? shelf.put(descriptor) : -1; number >= 0) return {&shelf, number};
    if (isNew || !shelf.isFull()) return {nullptr, -1};
  }
}

KeptDescriptor::KeptDescriptor(int descriptor) {
  rlimit limit{};
  ::getrlimit(RLIMIT_NOFILE, &limit);
  const std::lock_guard lock(processLock());
  if (directCount >= limit.rlim_cur / 16) std::tie(shelf_, number_) = shelve(descriptor);
  if (shelf_) return;
  direct_ = OwnedDescriptor(::fcntl(descriptor, F_DUPFD_CLOEXEC, 0));
  if (!direct_) failedTo("keep a shared segment open");
  ++directCount;
}

KeptDescriptor::~KeptDescriptor() {
  // The segment's memory is freed with its last descriptor, which is slow, so that one is closed outside the lock.
  const OwnedDescriptor last(shelf_ && shelf_->isOurs() ? ::open(shelf_->pathOf(number_).c_str(), O_PATH | O_CLOEXEC)
                                                        : -1);
  const std::lock_guard lock(processLock());
  if (direct_) --directCount;
  if (shelf_ && shelf_->isOurs()) shelf_->remove(number_);
}

OwnedDescriptor KeptDescriptor::copy() const {
  OwnedDescriptor copy(direct_ ? ::fcntl(direct_.get(), F_DUPFD_CLOEXEC, 0)
                               : ::open(shelf_->pathOf(number_).c_str(), O_RDWR | O_CLOEXEC));
  if (!copy && (direct_ || shelf_->isOurs())) failedTo("open a shared segment for sending");
  return copy;
}

}  // namespace metatrace::sharing
