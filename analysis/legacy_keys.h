#pragma once

// How published checkpoints differ from the models that load them. Transformers' `from_pretrained` allows for each of
// these by name, and so do we: by its structure, a stale mask `attn.bias` is just like a bias that the model lacks.

#include "metatrace/tensor/meta_tensor.h"

namespace metatrace::analysis {

/// The name that older releases gave this weight, as `LayerNorm.gamma` for `LayerNorm.weight`. Empty if there is none.
std::string formerKey(std::string_view key);

/// Names the kind of a tensor that a model can do without: a buffer that models now compute, a weight that was never
/// read, or a head that only pretraining uses. Empty for any other.
std::string_view dispensableKind(std::string_view key, const MetaTensor& tensor);

/// Whether a model keeps its own value of this buffer if a checkpoint has none.
bool hasDefault(std::string_view key);

}  // namespace metatrace::analysis
