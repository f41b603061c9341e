#pragma once

// The plain values in which the package describes real tensors, for checkpoints and sharing.

#include "metatrace/tensor/meta_tensor.h"
#include "objects.h"

#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

namespace metatrace::python {

using Numbers = std::vector<int64_t>;

/// It is given a position or an index.
METATRACE_ANNOTATED(ItemCallback, "collections.abc.Callable[[int], typing.Any]");

inline Ints toInts(const Numbers& numbers) { return std::span(numbers); }
inline Numbers toNumbers(const Ints& numbers) { return {numbers.begin(), numbers.end()}; }

inline DType dtypeNamed(const std::string& name) {
  if (const std::optional<DType> dtype = parseDType(name)) return *dtype;
  throw InputError(name + " is no known dtype");
}

/// -1 is the host.
inline Device cudaOrHost(int16_t index) { return index < 0 ? Device() : Device{DeviceType::Cuda, index}; }

}  // namespace metatrace::python
