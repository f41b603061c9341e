#pragma once

#include "metatrace/graph/propagate.h"
#include "metatrace/tensor/saved_weight.h"

namespace metatrace {

struct WeightMismatch {
  /// The model's.
  std::string key;
  /// `sizes`, or else `dtype`, which loading would convert; or `kind`, where the checkpoint has no tensor.
  std::string field;
  /// `float32[8, 4]`.
  std::string model;
  std::string checkpoint;
};

struct WeightsCheck {
  /// The keys are compared without these. Each is empty or ends in a dot.
  std::string modelPrefix = {};
  std::string checkpointPrefix = {};
  /// The checkpoint's other prefixes under which as many keys agree, such as that of an average of the weights.
  std::vector<std::string> otherPrefixes = {};
  size_t matched = 0;
  std::vector<std::string> missing = {};
  std::vector<std::string> unexpected = {};
  std::vector<WeightMismatch> mismatched = {};
  /// Weights that are absent but are the same memory as one that is there.
  std::vector<std::string> tied = {};
  /// Weights that the checkpoint has under a former name, such as `LayerNorm.gamma` for `LayerNorm.weight`.
  std::vector<std::string> renamed = {};
  /// Buffers that are absent, and for which the model has a value of its own.
  std::vector<std::string> defaulted = {};
  /// Tensors of the checkpoint that a model does without: buffers that it computes, and heads for pretraining.
  std::vector<std::string> unused = {};
  /// How many items lie outside the checkpoint's prefix, such as an optimizer's, or are values that no graph holds.
  size_t ignored = 0;

  bool fits() const { return missing.empty() && unexpected.empty() && mismatched.empty(); }
};

/// Compares the parameters and persistent buffers of a model with a checkpoint. Where most keys agree only without a
/// prefix such as `module.`, on either side, that is taken off. `prefix` gives the checkpoint's instead.
WeightsCheck checkWeights(const Inference& inference, std::span<const SavedWeight> saved,
                          std::optional<std::string> prefix = std::nullopt);

}  // namespace metatrace
