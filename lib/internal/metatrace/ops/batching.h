#pragma once

// The marks that `torch.vmap` leaves in an exported program. Between them, each call is written for one example. They
// have no rules, since eager's batching rules decide the layouts and the memory there.

#include "metatrace/ops/arg.h"

namespace metatrace {

struct BatchMark {
  const Arg& tensor;
  /// Which of the nested maps it belongs to.
  int64_t level;
  /// Where a map starts, the dimension that it takes from the tensor. Absent where one ends.
  std::optional<int64_t> dim;
};

/// Absent for any other call.
std::optional<BatchMark> batchMarkOf(std::string_view op, std::span<const Arg> args);

}  // namespace metatrace
