#pragma once

#include "metatrace/graph/graph.h"

#include <functional>

namespace metatrace {

/// Traces a program again, with these sizes as its example. The graph has the inputs and the symbols of the first one.
/// Null if the program fails there.
using Retrace = std::function<std::shared_ptr<const Graph>(std::span<const InputSizes> sizes)>;

}  // namespace metatrace
