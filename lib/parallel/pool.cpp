// Whoever takes a task and leaves others behind sees to it that one more thread is on its way. So all tasks run at once
// if they wait for each other, and short ones are done by threads that are awake already.

#include "pool.h"
#include "metatrace/support/interruption.h"

#include <pthread.h>

#include <atomic>
#include <condition_variable>
#include <deque>
#include <mutex>
#include <thread>

namespace metatrace::parallel {
namespace {

struct Job {
  Job(std::function<void(size_t)> task, size_t count) : task(std::move(task)), count(count) {}

  std::function<void(size_t)> task;
  size_t count;
  size_t started = 0;
  std::atomic<size_t> returned = 0, ended = 0;
  std::condition_variable allEnded;
};

/// Sleeping and waking cost more than a short task, so a thread first gives way a few times and looks again.
template <class IsReady>
bool lookAgain(std::unique_lock<std::mutex>& lock, const IsReady& isReady) {
  constexpr int kLooks = 40;
  if (isReady()) return true;
  lock.unlock();
  for (int look = 0; look < kLooks && !isReady(); ++look) std::this_thread::yield();
  lock.lock();
  return isReady();
}

class Pool {
public:
  void run(const std::shared_ptr<Job>& job, Caller caller) {
    std::unique_lock lock(mutex_);
    jobs_.push_back(job);
    if (caller == Caller::Helps || !summon())
      while (job->started < job->count) runNext(job, lock);
    auto isOver = [&] { return job->ended == job->count; };
    Interruption* const interruption = Interruption::current();
    if (lookAgain(lock, isOver)) return;
    if (!interruption) return job->allEnded.wait(lock, isOver);
    // Only this thread can poll, and the workers learn of an interruption from it.
    while (!job->allEnded.wait_for(lock, std::chrono::milliseconds(20), isOver)) {
      lock.unlock();
      if (interruption->hasCome() && caller == Caller::Waits) return;
      lock.lock();
    }
  }

private:
  // NOLINTNEXTLINE(performance-unnecessary-value-param): the job may leave the queue, and its caller may leave.
  void runNext(std::shared_ptr<Job> job, std::unique_lock<std::mutex>& lock) {
    const size_t index = job->started++;
    if (job->started == job->count) std::erase(jobs_, job);
    if (!jobs_.empty()) summon();
    lock.unlock();
    job->task(index);
    if (++job->returned == job->count) job->task = nullptr;  // What it owns may need locks of its own.
    lock.lock();
    if (++job->ended == job->count) job->allEnded.notify_one();
  }

  /// False if the system has no thread left. The tasks then take turns on those that there are.
  bool summon() {
    if (isOneComing_) return true;
    if (idle_ > 0) {
      --idle_;
      hasCall_ = true;
      called_.notify_one();
    } else {
      try {
        std::thread([this] { work(); }).detach();
      } catch (const std::system_error&) {
        return false;
      }
    }
    return isOneComing_ = true;
  }

  [[noreturn]] void work() {
    ::pthread_setname_np(::pthread_self(), "metatrace-pool");
    std::unique_lock lock(mutex_);
    while (true) {
      isOneComing_ = false;
      while (!jobs_.empty()) runNext(jobs_.front(), lock);
      ++idle_;
      auto isCalled = [&] { return hasCall_.load(); };
      if (!lookAgain(lock, isCalled)) called_.wait(lock, isCalled);
      hasCall_ = false;
    }
  }

  std::mutex mutex_;
  std::condition_variable called_;
  /// Those with tasks that have not started.
  std::deque<std::shared_ptr<Job>> jobs_;
  size_t idle_ = 0;
  bool isOneComing_ = false;
  std::atomic<bool> hasCall_ = false;
};

/// It is never destroyed, since its threads outlive `main`. A forked child has none of them, and starts afresh.
alignas(Pool) char poolMemory[sizeof(Pool)];

Pool& pool() {
  static Pool* const made = [] {
    ::pthread_atfork(nullptr, nullptr, [] { new (poolMemory) Pool; });
    return new (poolMemory) Pool;
  }();
  return *made;
}

}  // namespace

void runTogether(size_t count, std::function<void(size_t)> task, Caller caller) {
  if (count == 1) task(0);
  if (count > 1) pool().run(std::make_shared<Job>(std::move(task), count), caller);
}

}  // namespace metatrace::parallel
