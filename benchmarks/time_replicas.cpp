// Times `parallelApply` beside a new thread for each replica, and prints a table.

#include "metatrace/parallel/apply.h"

#include <fmt/core.h>

#include <algorithm>
#include <chrono>
#include <latch>
#include <thread>

using namespace metatrace;

/// Microseconds for a call.
static double timeOf(const std::function<void()>& call) {
  constexpr int kCalls = 1000;
  const auto start = std::chrono::steady_clock::now();
  for (int i = 0; i < kCalls; ++i) call();
  return std::chrono::duration<double, std::micro>(std::chrono::steady_clock::now() - start).count() / kCalls;
}

static void compare(int count, bool mustMeet) {
  const std::vector<int> inputs(count);
  std::optional<std::latch> begun;
  auto replica = [&](int input) {
    if (mustMeet) begun->arrive_and_wait();
    return input;
  };
  const std::vector functions(count, replica);
  std::vector<double> ours;
  std::vector<double> threads;
  for (int round = 0; round < 9; ++round) {
    ours.push_back(timeOf([&] {
      begun.emplace(count);
      parallel::parallelApply(functions, inputs);
    }));
    threads.push_back(timeOf([&] {
      begun.emplace(count);
      std::vector<std::jthread> started;
      started.reserve(inputs.size());
      for (const int input : inputs) started.emplace_back(replica, input);
    }));
  }
  std::ranges::sort(ours);
  std::ranges::sort(threads);
  fmt::print("| {} that {} | {:.1f} µs | {:.1f} µs | {:.1f} |\n", count,
             mustMeet ? "wait for each other" : "return at once", threads[4], ours[4], threads[4] / ours[4]);
}

int main() try {
  const parallel::PlacementScope onHost({Device()});
  fmt::print("| Replicas | New threads | Ours | Ratio |\n|---|--:|--:|--:|\n");
  for (const bool mustMeet : {false, true})
    for (const int count : {2, 8}) compare(count, mustMeet);
} catch (const std::exception& error) {
  std::fputs(error.what(), stderr);
  return 2;
}
