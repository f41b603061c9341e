#pragma once

#include "metatrace/graph/propagate.h"

namespace metatrace {

/// A call under `torch.vmap` with an operand that is mapped. Its values are those of one example.
struct MappedCall {
  /// How many examples it runs for, over all the maps around it.
  SymInt examples;
  /// The gap at which one of those maps starts.
  uint32_t gap;
};

std::map<NodeId, MappedCall> findMappedCalls(const Inference& inference);

}  // namespace metatrace
