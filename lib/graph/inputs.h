#pragma once

// Giving a graph's inputs their values, at the sizes that the user fixed or named.

#include "interpreter.h"

namespace metatrace {

/// Binds the graph's symbols as `sizes` asks, and stores each input in `inference`.
void instantiateInputs(const Graph& graph, std::span<const InputSizes> sizes, Interpreter& interpreter,
                       Inference& inference);

/// Records what the input says about the elements of `tensor`, which stands for it.
void giveElements(const Input& input, const MetaTensor& tensor);

}  // namespace metatrace
