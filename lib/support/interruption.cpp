#include "metatrace/support/interruption.h"

#include <ctime>

namespace metatrace {

constexpr int64_t kNanosecondsBetweenPolls = 50'000'000;

/// The coarse clock is a read from memory.
static int64_t coarseNanoseconds() {
  timespec now = {};
  ::clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
  return now.tv_sec * 1'000'000'000 + now.tv_nsec;
}

Interruption::Interruption(void (*poll)())
    : poll_(poll), outer_(current_), nextPoll_(coarseNanoseconds() + kNanosecondsBetweenPolls) {
  current_ = this;
}

bool Interruption::hasCome(bool isUrgent) {
  if (hasCome_) return true;
  if (std::this_thread::get_id() != owner_ || (!isUrgent && coarseNanoseconds() < nextPoll_)) return false;
  try {
    const Inherited none(nullptr);  // A signal's handler may call the library.
    poll_();
  } catch (const std::exception&) {
    cause_ = std::current_exception();
    hasCome_ = true;
  }
  nextPoll_ = coarseNanoseconds() + kNanosecondsBetweenPolls;
  return hasCome_;
}

void Interruption::check(bool isUrgent) {
  if (hasCome(isUrgent)) std::rethrow_exception(cause_);
}

}  // namespace metatrace
