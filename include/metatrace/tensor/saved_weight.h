#pragma once

#include "metatrace/tensor/meta_tensor.h"

namespace metatrace {

/// An item of a checkpoint, as `checkpoint::savedWeights` gives it and `checkWeights` takes it.
struct SavedWeight {
  std::string key;
  /// Null for a value that is no tensor.
  MetaTensor tensor = {};
};

}  // namespace metatrace
