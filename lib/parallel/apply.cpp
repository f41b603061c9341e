#include "metatrace/parallel/apply.h"

#include "metatrace/support/interruption.h"
#include "metatrace/tensor/format.h"
#include "metatrace/tensor/modes.h"
#include "pool.h"

#include <sched.h>

#include <algorithm>
#include <atomic>
#include <mutex>

namespace metatrace::parallel {
namespace {

template <class Base>
struct FailedReplicas : Base, ReplicaFailures {
  FailedReplicas(const std::string& message, std::vector<ReplicaFailure> all)
      : Base(message), ReplicaFailures{std::move(all)} {}
};

/// Also for what replicas inside a replica threw.
template <class Base>
void throwIfItIs(const std::exception& error, const std::string& message, std::vector<ReplicaFailure>& failures) {
  if (typeid(error) == typeid(Base) || typeid(error) == typeid(FailedReplicas<Base>))
    throw FailedReplicas<Base>(message, std::move(failures));
}

/// What replicas inherit, and where they put their errors.
struct Replicas {
  void operator()(size_t replica) const {
    try {
      if (!devices[replica]) throw InputError("no device was given, none is current, and the input holds no tensor");
      const Interruption::Inherited watched(interruption);
      const ModeScope inherited(modes);
      const bool isCallers =
          *devices[replica] == Device{DeviceType::Cuda} && placement.device && placement.device->isCuda();
      const PlacementScope placed(
          {isCallers ? placement.device : devices[replica], placement.streams, placement.isFake});
      run(replica);
    } catch (...) {
      errors[replica] = std::current_exception();
    }
  }

  std::span<const std::optional<Device>> devices;
  const std::function<void(size_t)>& run;
  std::span<std::exception_ptr> errors;
  Interruption* interruption = nullptr;
  Modes modes = currentModes();
  Placement placement = currentPlacement();
};

/// The replicas work on copies, since an interrupted caller leaves them behind.
std::vector<std::exception_ptr> waitForReplicas(std::span<const std::optional<Device>> devices,
                                                const std::function<void(size_t)>& run) {
  struct Kept {
    std::vector<std::optional<Device>> devices;
    std::function<void(size_t)> run;
    std::vector<std::exception_ptr> errors = std::vector<std::exception_ptr>(devices.size());
    Replicas replicas{devices, run, errors};
  };
  const std::shared_ptr<Kept> kept(new Kept{{devices.begin(), devices.end()}, run});
  runTogether(
      devices.size(), [kept](size_t replica) { kept->replicas(replica); }, Caller::Waits);
  checkInterruption();
  return std::move(kept->errors);
}

}  // namespace

void detail::checkCounts(size_t functions, size_t inputs, size_t devices) {
  if (functions != inputs || devices != inputs)
    throw InputError(fmt::format("there are {} functions, but {} {}", functions, functions == inputs ? devices : inputs,
                                 functions == inputs ? "devices" : "inputs"));
}

std::vector<ReplicaFailure> runReplicas(std::span<const std::optional<Device>> devices,
                                        const std::function<void(size_t)>& run, Caller caller) {
  std::vector<std::exception_ptr> errors(devices.size());
  if (caller == Caller::Helps) {
    const Replicas replicas{devices, run, errors, Interruption::current()};
    runTogether(devices.size(), std::cref(replicas), caller);
    checkInterruption();
  } else {
    errors = waitForReplicas(devices, run);
  }
  std::vector<ReplicaFailure> failures;
  for (size_t replica = 0; replica < errors.size(); ++replica)
    if (errors[replica]) failures.push_back({replica, devices[replica], errors[replica]});
  return failures;
}

void throwFirst(std::vector<ReplicaFailure> failures) {
  if (failures.empty()) return;
  const ReplicaFailure first = failures[0];
  try {
    std::rethrow_exception(first.error);
  } catch (const std::exception& error) {
    const std::string message = fmt::format(
        "replica {}{}{}: {}", first.replica, first.device ? fmt::format(" on {}", *first.device) : "",
        failures.size() > 1 ? fmt::format(", the first of {} that failed", failures.size()) : "", error.what());
    throwIfItIs<ShapeError>(error, message, failures);
    throwIfItIs<InputError>(error, message, failures);
    throwIfItIs<Unsupported>(error, message, failures);
    throwIfItIs<Error>(error, message, failures);
    throwIfItIs<std::runtime_error>(error, message, failures);
    throwIfItIs<std::logic_error>(error, message, failures);
    throw;
  }
}

size_t availableCores() {
  cpu_set_t allowed;
  return ::sched_getaffinity(0, sizeof(allowed), &allowed) == 0 ? CPU_COUNT(&allowed) : 1;
}

void forEachTask(size_t count, size_t threads, const std::function<void(size_t)>& task) {
  using Failure = std::pair<size_t, std::exception_ptr>;
  std::atomic<size_t> next = 0;
  auto work = [&](Device) -> Failure {
    for (size_t index = next++; index < count; index = next++) {
      try {
        checkInterruption();
        task(index);
      } catch (...) {
        next = count;
        return {index, std::current_exception()};
      }
    }
    return {count, nullptr};
  };
  const std::vector<Device> devices(std::clamp<size_t>(threads, 1, std::max<size_t>(count, 1)),
                                    currentPlacement().device.value_or(Device()));
  const std::vector<Failure> ends =
      parallelApply(std::vector(devices.size(), std::ref(work)), devices, {devices.begin(), devices.end()});
  if (const std::exception_ptr error = std::ranges::min(ends, {}, &Failure::first).second)
    std::rethrow_exception(error);
}

}  // namespace metatrace::parallel
