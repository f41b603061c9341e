#pragma once

#include <atomic>
#include <functional>
#include <mutex>
#include <thread>
#include <vector>

namespace metatrace::checkpoint {

/// Runs tasks 0 to `count` on that many threads, of which the caller is one. After a failure no task is started, and
/// the first error is thrown once all have stopped.
inline void runTasks(size_t count, size_t threads, const std::function<void(size_t)>& task) {
  std::atomic<size_t> next = 0;
  std::once_flag once;
  std::exception_ptr failure;
  auto work = [&] {
    try {
      for (size_t index = next++; index < count; index = next++) task(index);
    } catch (...) {
      next = count;
      std::call_once(once, [&] { failure = std::current_exception(); });
    }
  };
  {
    std::vector<std::jthread> helpers;
    while (helpers.size() + 1 < std::min(threads, count)) helpers.emplace_back(work);
    work();
  }
  if (failure) std::rethrow_exception(failure);
}

}  // namespace metatrace::checkpoint
