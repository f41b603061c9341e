#pragma once

// The tuples in which `metatrace.checkpoint` describes tensors and metadata.

#include "metatrace/checkpoint/metadata.h"
#include "real_tensors.h"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/variant.h>
#include <nanobind/stl/vector.h>

namespace metatrace::python {

/// Offsets and sizes.
using DescribedBox = std::tuple<Numbers, Numbers>;
/// The dtype, sizes, layout, memory format, requires-grad, pinning and chunks.
using DescribedTensor =
    std::tuple<std::string, Numbers, std::string, std::string, bool, bool, std::vector<DescribedBox>>;
using DescribedEntry = std::tuple<std::string, checkpoint::Path, std::optional<DescribedTensor>>;

/// The address, dtype, sizes, strides, conj and neg flags, the CUDA device or -1, and its stream.
inline checkpoint::TensorData toTensorData(nb::handle described) {
  const auto [address, dtype, sizes, strides, isConj, isNeg, device, stream] =
      nb::cast<std::tuple<uintptr_t, std::string, Numbers, Numbers, bool, bool, int16_t, uintptr_t>>(described);
  return {reinterpret_cast<void*>(address),
          dtypeNamed(dtype),
          toInts(sizes),
          toInts(strides),
          cudaOrHost(device),
          isConj,
          isNeg,
          stream};
}

}  // namespace metatrace::python
