#pragma once

// What the room needs of the process that it runs in.

#include <unistd.h>

#include <functional>
#include <mutex>
#include <string>
#include <utility>

namespace metatrace::sharing {

/// Guards all of the room's tables. A fork waits for it, so a child finds it free and the tables whole. Nothing that
/// could end a storage's life may happen under it.
std::mutex& processLock();

/// Throws std::system_error with `errno`.
[[noreturn]] void failedTo(const char* what);

/// In hexadecimal.
std::string randomName();

/// It takes no signal, and lasts as long as the process.
void startThread(const char* name, std::function<void()> work);

class OwnedDescriptor {
public:
  explicit OwnedDescriptor(int descriptor = -1) : descriptor_(descriptor) {}
  OwnedDescriptor(OwnedDescriptor&& other) noexcept : descriptor_(std::exchange(other.descriptor_, -1)) {}
  OwnedDescriptor& operator=(OwnedDescriptor other) noexcept {
    std::swap(descriptor_, other.descriptor_);
    return *this;
  }
  ~OwnedDescriptor() {
    if (descriptor_ >= 0) ::close(descriptor_);
  }

  int get() const { return descriptor_; }
  int release() { return std::exchange(descriptor_, -1); }
  explicit operator bool() const { return descriptor_ >= 0; }

private:
  int descriptor_;
};

}  // namespace metatrace::sharing
