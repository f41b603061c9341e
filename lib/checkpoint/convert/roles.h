#pragma once

// What a tensor is for. No format records that, so it is told from the keys, by the names that PyTorch's optimizers,
// the training frameworks and the quantization libraries use.

#include "metatrace/checkpoint/reader.h"

#include <set>

namespace metatrace::checkpoint {

/// A quantized weight, and an item that it needs or that belongs with it.
struct ScaleOfWeight {
  const Entry* weight;
  const Entry* scale;
  /// False for one of the same module that scales something else, such as its input.
  bool isNeeded;
};

using ScalesOfWeights = std::vector<ScaleOfWeight>;

ScalesOfWeights scalesIn(const Metadata& metadata);

/// Tells weights from the other floating tensors of a training checkpoint.
class TrainingState {
public:
  explicit TrainingState(const Checkpoint& checkpoint);

  /// Of an optimizer, a scheduler or a loss scaler.
  bool isOptimizers(const Entry& entry) const;
  /// One number that counts or records something, such as a step or the best loss.
  bool isCounter(const Entry& entry) const;

private:
  const Checkpoint& checkpoint_;
  /// `optim.` for a checkpoint that has `optim.param_groups`.
  std::set<std::string, std::less<>> optimizers_;
  bool hasContainers_ = false;
};

}  // namespace metatrace::checkpoint
