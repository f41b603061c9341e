#pragma once

#include "metatrace/ops/arg.h"

namespace metatrace {

/// Visits the tensors among the arguments, and those in lists.
template <class Visit>
void forEachTensor(std::span<const Arg> args, const Visit& visit) {
  for (const Arg& arg : args) {
    if (arg.isTensor()) visit(arg.tensor());
    if (arg.isList()) forEachTensor(arg.list(), visit);
  }
}

}  // namespace metatrace
