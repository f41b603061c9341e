#pragma once

#include "metatrace/checkpoint/state.h"

namespace metatrace::checkpoint {

/// A `torch.save` archive of a value without tensors: Bytes, or lists and dicts of them.
Bytes packed(const State& value);

/// Throws InputError unless `data` is well formed, has memory if it has elements, and is on the host or a CUDA device.
void checkData(const TensorData& data);

}  // namespace metatrace::checkpoint
