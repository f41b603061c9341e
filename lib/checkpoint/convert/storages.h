#pragma once

// `torch.save` writes whole storages, of which its tensors are views. A conversion that casts, or that leaves items
// out, writes only what the remaining views cover.

#include "metatrace/formats/torch_save.h"

namespace metatrace::checkpoint {

struct ViewCast {
  DType dtype;
  /// For errors.
  std::string key;
};

/// Moves the views under `root` to new, little-endian storages where they are cast, and with `trims` also where their
/// storage holds more than they cover. They keep their strides, and what they share. Elements between the views are
/// dropped, and those between a view's own elements become 0. `casts` is by the identity of a view's call.
void repackStorages(TorchWriter& writer, pickle::Value root, const std::map<uintptr_t, ViewCast>& casts, bool trims);

}  // namespace metatrace::checkpoint
