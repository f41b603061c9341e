#pragma once

#include "metatrace/checkpoint/reader.h"

#include <set>

namespace metatrace::checkpoint {

/// Tells weights from the other floating tensors of a training checkpoint.
class TrainingState {
public:
  explicit TrainingState(const Checkpoint& checkpoint);

  /// Of an optimizer, a scheduler or a loss scaler.
  bool isOptimizers(const Entry& entry) const;
  /// A number that counts or records something, such as a step or the best loss.
  bool isCounter(const Entry& entry, DType target) const;

private:
  const Checkpoint& checkpoint_;
  /// `optim.` for a checkpoint that has `optim.param_groups`.
  std::set<std::string, std::less<>> optimizers_;
  bool hasContainers_ = false;
};

}  // namespace metatrace::checkpoint
