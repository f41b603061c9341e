#pragma once

// Stopping a long call. Its host opens an `Interruption`, and each long loop calls `checkInterruption`.

#include <atomic>
#include <cstdint>
#include <exception>
#include <thread>

namespace metatrace {

/// While it lives, the checks on this thread call `poll` some 20 times a second. Once that throws, so does every check,
/// with the same exception, here and on the threads that work for this one. The exception must not be an `Error`, since
/// the library turns some of those into unknown values.
class Interruption {
public:
  explicit Interruption(void (*poll)());
  Interruption(const Interruption&) = delete;
  Interruption& operator=(const Interruption&) = delete;
  ~Interruption() { current_ = outer_; }

  /// The one that this thread's checks go by, or null.
  static Interruption* current() { return current_; }

  /// Polls if this is the thread that opened it, and a poll is due or `isUrgent`.
  bool hasCome(bool isUrgent = false);
  void check(bool isUrgent = false);

  /// Makes a worker's checks go by its caller's interruption, which may be null.
  class Inherited {
  public:
    explicit Inherited(Interruption* interruption) : own_(current_) { current_ = interruption; }
    Inherited(const Inherited&) = delete;
    Inherited& operator=(const Inherited&) = delete;
    ~Inherited() { current_ = own_; }

  private:
    Interruption* own_;
  };

private:
  static constinit inline thread_local Interruption* current_ = nullptr;

  void (*poll_)();
  Interruption* outer_;
  std::thread::id owner_ = std::this_thread::get_id();
  int64_t nextPoll_;
  std::exception_ptr cause_;
  std::atomic<bool> hasCome_ = false;
};

/// It takes a few nanoseconds. A poll may let other threads use the caller's ShapeEnv, so a loop over a shared
/// environment's own guards or symbols must not call it.
inline void checkInterruption() {
  if (Interruption* interruption = Interruption::current()) interruption->check();
}

/// For the last moment before a step that cannot be undone.
inline void checkInterruptionNow() {
  if (Interruption* interruption = Interruption::current()) interruption->check(/*isUrgent=*/true);
}

}  // namespace metatrace
