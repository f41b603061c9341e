#pragma once

// Replicas: functions that run at once, each on its own input and device.

#include "metatrace/parallel/placement.h"
#include "metatrace/tensor/meta_tensor.h"

#include <exception>
#include <functional>
#include <tuple>

namespace metatrace::parallel {

struct ReplicaFailure {
  size_t replica;
  /// Absent if none could be found.
  std::optional<Device> device;
  std::exception_ptr error;
};

/// What `parallelApply` throws can also be caught as this, if its first failure is an Error, ShapeError, InputError,
/// Unsupported, `std::runtime_error` or `std::logic_error`. It keeps that type, and its message gains the replica and
/// the device. An exception of another type is thrown as it is.
struct ReplicaFailures {
  /// Every one, in order.
  std::vector<ReplicaFailure> failures;
};

enum class Caller : uint8_t { Helps, Waits };

/// Calls `run` for each position of `devices`, all at once on threads that are used again, and returns when all have
/// ended. A single replica runs on the caller, and so may others if it helps. Each has the caller's modes and streams,
/// with its own device current; one that has none fails. Nothing synchronises a device.
[[nodiscard]] std::vector<ReplicaFailure> runReplicas(std::span<const std::optional<Device>> devices,
                                                      const std::function<void(size_t)>& run,
                                                      Caller caller = Caller::Helps);

/// Does nothing if there are none.
void throwFirst(std::vector<ReplicaFailure> failures);

/// The cores that this process may use.
size_t availableCores();

/// Shares tasks 0 to `count` out among at most `threads` replicas, in order. After a failure no task is started, and
/// the error of the lowest task that failed is thrown as it is.
void forEachTask(size_t count, size_t threads, const std::function<void(size_t)>& task);

namespace detail {

template <class T>
concept TupleLike = requires {
  std::tuple_size<T>::value;
};

template <class T>
std::optional<Device> firstDevice(const T& input) {
  std::optional<Device> found;
  if constexpr (std::is_base_of_v<MetaTensor, T>) {
    if (input) found = input.device();
  } else if constexpr (requires { Device{input.device}; }) {
    found = input.device;
  } else if constexpr (TupleLike<T>) {
    std::apply([&](const auto&... parts) { (void)(... || (found = firstDevice(parts))); }, input);
  } else if constexpr (requires { input.begin(); }) {
    for (auto part = input.begin(); !found && part != input.end(); ++part) found = firstDevice(*part);
  }
  return found;
}

template <class Function, class Input>
decltype(auto) callOn(const Function& function, const Input& input) {
  if constexpr (TupleLike<Input>)
    return std::apply(function, input);
  else
    return function(input);
}

void checkCounts(size_t functions, size_t inputs, size_t devices);

}  // namespace detail

/// Calls each function on its input, through `runReplicas`, and returns the results in order. A tuple is spread as
/// arguments. A missing device is the caller's current one, or else that of the input's first tensor. Throws
/// InputError, before anything runs, unless the lists are equally long or there are no devices.
template <class Function, class Input>
auto parallelApply(const std::vector<Function>& functions, const std::vector<Input>& inputs,
                   std::vector<std::optional<Device>> devices = {}) {
  detail::checkCounts(functions.size(), inputs.size(), devices.empty() ? inputs.size() : devices.size());
  devices.resize(inputs.size());
  for (size_t i = 0; i < inputs.size(); ++i)
    if (!devices[i])
      devices[i] = currentPlacement().device ? currentPlacement().device : detail::firstDevice(inputs[i]);

  using Result = std::decay_t<decltype(detail::callOn(functions[0], inputs[0]))>;
  if constexpr (std::is_void_v<Result>) {
    throwFirst(runReplicas(devices, [&](size_t i) { detail::callOn(functions[i], inputs[i]); }));
  } else {
    std::vector<std::optional<Result>> slots(inputs.size());
    throwFirst(runReplicas(devices, [&](size_t i) { slots[i].emplace(detail::callOn(functions[i], inputs[i])); }));
    std::vector<Result> results;
    results.reserve(slots.size());
    for (std::optional<Result>& slot : slots) results.push_back(std::move(slot).value());
    return results;
  }
}

}  // namespace metatrace::parallel
