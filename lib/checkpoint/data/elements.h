#pragma once

// Moving and converting elements on the host.

#include "metatrace/checkpoint/state.h"
#include "metatrace/formats/stored_tensor.h"

namespace metatrace::checkpoint {

/// Whether `cast` can go from one to the other. It never drops an imaginary part.
bool canConvert(DType from, DType to);
/// Converts `count` contiguous elements as `Tensor.copy_` does on the CPU. Throws OutOfRange for a value that
/// would become infinite or NaN there, be clipped, or wrap around.
void cast(const char* source, DType from, char* target, DType to, int64_t count);

/// `target.copy_(source)` for tensors of equal sizes, with their conj and neg flags.
void copyElements(const TensorData& target, const TensorData& source);
/// Whether the elements lie in row-major order with no gaps, and mean what their bits say.
bool isPlain(const TensorData& data);
/// Hands over the elements in row-major order.
void streamElements(const TensorData& data, const Sink& sink);

/// Fills `target` from the part of a stored tensor that starts at `offsets`.
void readRegion(const StoredTensor& stored, const Ints& offsets, const TensorData& target);

}  // namespace metatrace::checkpoint
