#pragma once

// What is known about a tensor's data without reading it. It is kept on the storage, so views share it and any write
// ends it.

#include "metatrace/tensor/meta_tensor.h"

namespace metatrace {

/// A tensor of fixed sizes with at most this many elements may carry them as formulas.
constexpr int64_t kMostKnownElements = 64;

/// Whether the tensor is small enough to carry its elements.
bool canHoldElements(const MetaTensor& tensor);

/// The elements in row-major order, if they are known.
std::optional<std::vector<SymScalar>> elementsOf(const MetaTensor& tensor);

/// Records the elements of a new tensor, given in row-major order, converted to its dtype. It records nothing if the
/// tensor is too large, or a conversion cannot be followed exactly.
void setElements(const MetaTensor& tensor, std::span<const SymScalar> elements);

/// A contiguous tensor that fills its storage, as every ONNX tensor does, may carry this many.
constexpr int64_t kMostStoredElements = 1024;

/// Those of the whole storage, in its order. Empty if they are not known.
std::span<const SymScalar> storedElements(const MetaTensor& tensor);
/// For a tensor that fills its storage. They are of its dtype already.
void storeElements(const MetaTensor& tensor, std::vector<SymScalar> elements);

/// The least and the greatest of some integer elements. Both occur, unless there is no element.
struct ElementBounds {
  SymInt least;
  SymInt greatest;
};

/// Of n entries, entry i is about the storage's positions i, i + n, i + 2n, ... Empty if nothing is known.
std::span<const ElementBounds> storedBounds(const MetaTensor& tensor);
void storeBounds(const MetaTensor& tensor, std::vector<ElementBounds> bounds);

/// If every row along the last dimension of an int64 tensor is known to be `first, first + 1, ...`, that `first`.
/// Unlike elements, this is known at any size.
std::optional<SymInt> firstPositionOf(const MetaTensor& tensor);
/// Records that of a new tensor. It records nothing unless the tensor is of int64 and contiguous.
void setFirstPosition(const MetaTensor& tensor, SymInt first);

/// The bounds of all the elements, from whichever of these facts is known.
std::optional<ElementBounds> boundsOf(const MetaTensor& tensor);

/// An answer that depends on a tensor's data. Asking the same question of the same unmodified elements finds it again.
enum class DataQuestion : uint8_t { Item, NonzeroCount, UniqueCount, ConsecutiveUniqueCount, Sum, Maximum };
std::optional<SymScalar> recallAnswer(const MetaTensor& tensor, DataQuestion question);
void rememberAnswer(const MetaTensor& tensor, DataQuestion question, const SymScalar& answer);

}  // namespace metatrace
