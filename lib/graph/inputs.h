#pragma once

// Giving a graph's inputs their values, at the sizes that the user fixed or named.

#include "interpreter.h"

namespace metatrace {

/// Binds the graph's symbols as `sizes` asks, and stores each input in `inference`.
void instantiateInputs(const Graph& graph, std::span<const InputSizes> sizes, Interpreter& interpreter,
                       Inference& inference);

}  // namespace metatrace
