#include "metatrace/parallel/apply.h"

#include "metatrace/support/interruption.h"
#include "metatrace/tensor/modes.h"

#include <doctest/doctest.h>
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <latch>
#include <map>
#include <set>
#include <thread>

using namespace metatrace;
using namespace metatrace::parallel;
using doctest::Contains;

namespace {

constexpr Device kGpu0{DeviceType::Cuda, 0};
constexpr Device kGpu1{DeviceType::Cuda, 1};

/// Each waits until all have begun, so it ends only if they run at once.
template <class Work>
auto together(size_t count, const Work& work) {
  std::latch begun(static_cast<ptrdiff_t>(count));
  std::vector<size_t> positions;
  while (positions.size() < count) positions.push_back(positions.size());
  auto function = [&](size_t replica) {
    begun.arrive_and_wait();
    return work(replica);
  };
  return parallelApply(std::vector(count, function), positions, std::vector<std::optional<Device>>(count, Device()));
}

std::string currentName() { return toString(currentPlacement().device.value()); }

}  // namespace

TEST_CASE("R1: lengths are checked first, tuples are spread, and results keep their order") {
  const PlacementScope onHost({Device()});
  int calls = 0;
  const std::vector counting(2, [&](int) { ++calls; });
  CHECK_THROWS_WITH_AS(parallelApply(counting, std::vector{1}), "there are 2 functions, but 1 inputs", InputError);
  CHECK_THROWS_WITH_AS(parallelApply(counting, std::vector{1, 2}, {Device()}), Contains("1 devices"), InputError);
  CHECK(calls == 0);
  const std::vector<std::function<int(int, int)>> functions = {std::plus(), std::minus(), std::multiplies()};
  CHECK(parallelApply(functions, std::vector(3, std::tuple(7, 2))) == std::vector{9, 5, 14});
}

TEST_CASE("R2: none, one on the caller, and many at once on threads that are used again") {
  auto threadOf = [](size_t) { return ::gettid(); };
  CHECK(together(0, threadOf).empty());
  CHECK(together(1, threadOf) == std::vector{::gettid()});
  std::set<pid_t> threads;
  for (int round = 0; round < 50; ++round) {
    const std::vector<pid_t> used = together(16, threadOf);
    CHECK(std::set(used.begin(), used.end()).size() == 16);
    threads.insert(used.begin(), used.end());
  }
  CHECK(threads.size() <= 32);
}

TEST_CASE("R2: replicas inside replicas, and in a forked child") {
  CHECK(together(3, [](size_t outer) { return together(3, [&](size_t inner) { return outer * inner; }).back(); }) ==
        std::vector<size_t>{0, 2, 4});
  const pid_t child = ::fork();
  if (child == 0) {
    ::alarm(60);
    ::_exit(together(4, [](size_t replica) { return static_cast<int>(replica); }).back() - 3);
  }
  int status = -1;
  ::waitpid(child, &status, 0);
  CHECK(status == 0);
}

TEST_CASE("R3: a missing device is the caller's, or else that of the first tensor") {
  const PlacementScope fake({.isFake = true});
  const ShapeEnv env;
  auto on = [&](Device device) { return MetaTensor::contiguous(env, {}, DType::Bool, device); };
  using Input = std::tuple<int, std::map<std::string, std::vector<MetaTensor>>>;
  const std::vector<Input> inputs = {{0, {{"a", {}}, {"b", {on(kGpu1), on(kGpu0)}}}}, {0, {}}};
  const std::vector functions(2, [](int, const auto&) { return currentName(); });
  CHECK(parallelApply(functions, inputs, {std::nullopt, kGpu0}) == std::vector<std::string>{"cuda:1", "cuda:0"});
  CHECK_THROWS_WITH_AS(parallelApply(functions, inputs), Contains("replica 1: no device was given"), InputError);
  const PlacementScope current({kGpu0, {}, true});
  CHECK(parallelApply(functions, inputs) == std::vector<std::string>{"cuda:0", "cuda:0"});
}

TEST_CASE("a CUDA device without an index is the caller's") {
  const PlacementScope current({kGpu1, {}, true});
  const std::vector functions(1, [](int) { return currentName(); });
  CHECK(parallelApply(functions, std::vector{0}, {Device{DeviceType::Cuda}}) == std::vector<std::string>{"cuda:1"});
}

TEST_CASE("R4, R5: replicas have the caller's streams and modes, and no thread keeps them") {
  auto state = [](size_t) {
    return std::tuple(currentModes().isGradEnabled, currentModes().cudaAutocast, currentPlacement().streamOf(1),
                      currentPlacement().isFake);
  };
  {
    const ModeScope modes({.isGradEnabled = false, .cudaAutocast = DType::BFloat16});
    const PlacementScope placed({kGpu0, {10, 11}, true});
    for (const auto& found : together(4, state)) CHECK((found == std::tuple(false, DType::BFloat16, 11, true)));
    CHECK(currentName() == "cuda:0");
  }
  for (const auto& found : together(4, state)) CHECK((found == std::tuple(true, std::nullopt, 0, false)));
}

TEST_CASE("R6: all replicas end, and the first failure is thrown with every other") {
  std::atomic<int> ended = 0;
  auto work = [&](size_t replica) {
    if (replica == 3) throw std::out_of_range("late");
    std::this_thread::sleep_for(std::chrono::milliseconds(20));
    if (replica == 1) throw ShapeError("sizes differ");
    ++ended;
  };
  CHECK_THROWS_WITH_AS(together(4, work), "replica 1 on cpu, the first of 2 that failed: sizes differ", ShapeError);
  CHECK(ended == 2);
  std::vector<ReplicaFailure> failures;
  try {
    together(4, work);
  } catch (const ReplicaFailures& all) {
    failures = all.failures;
  }
  REQUIRE(failures.size() == 2);
  CHECK((failures[1].replica == 3 && failures[1].device == Device()));
  CHECK_THROWS_WITH_AS(std::rethrow_exception(failures[1].error), "late", std::out_of_range);
  CHECK_THROWS_WITH_AS(together(2, [](size_t) { throw std::out_of_range("own"); }), "own", std::out_of_range);
}

TEST_CASE("tasks are each run once, and the lowest failure is thrown as it is") {
  std::vector<int> runs(1000);
  forEachTask(runs.size(), 4, [&](size_t task) { ++runs[task]; });
  CHECK(runs == std::vector(1000, 1));
  auto failing = [](size_t task) {
    if (task >= 500) throw InputError(std::to_string(task));
  };
  CHECK_THROWS_WITH_AS(forEachTask(1000, 4, failing), "500", InputError);
}

TEST_CASE("an interruption stops tasks that never end, on every thread, and outranks their errors") {
  {
    const Interruption interruption([] { throw std::range_error("stop"); });
    auto task = [](size_t index) {
      try {
        while (true) checkInterruption();
      } catch (const std::range_error&) {
        if (index == 0) throw InputError("the first task's own");
        throw;
      }
    };
    CHECK_THROWS_WITH_AS(forEachTask(100, 4, task), "stop", std::range_error);
  }
  std::atomic<int> done = 0;
  forEachTask(100, 4, [&](size_t) {
    checkInterruptionNow();
    ++done;
  });
  CHECK(done == 100);
}
