#pragma once

// Giving a graph's inputs their values, at the sizes that the user fixed or named.

#include "interpreter.h"

namespace metatrace {

/// Binds the graph's symbols as `sizes` asks, and stores each input in `inference`.
void instantiateInputs(const Graph& graph, std::span<const InputSizes> sizes, Interpreter& interpreter,
                       Inference& inference);

/// Makes the tensors of a graph's inputs, on shared storages where the inputs say so.
class InputTensors {
public:
  /// One with the metadata of `like`, which is on a storage that is just large enough for it.
  MetaTensor make(const Input& input, const MetaTensor& like);

private:
  llvm::DenseMap<uint32_t, std::shared_ptr<Storage>> shared_;
};

}  // namespace metatrace
