#pragma once

#include "metatrace/tensor/meta_tensor.h"

#include <vector>

namespace metatrace {

/// An ONNX sequence of tensors, an optional tensor, or an optional sequence. It is immutable once it is shared.
struct Container {
  /// Consecutive items that are alike.
  struct Run {
    SymInt count = 1;
    /// A size of `kVaries` may differ from item to item. Absent if not even the rank is known.
    std::optional<Dims> sizes = std::nullopt;
  };
  static constexpr int64_t kVaries = -1;

  DType dtype = DType::Float32;
  bool isSequence = true;
  bool isOptional = false;
  SymBool isPresent = true;
  /// An optional tensor is one item. Where the value is absent, they mean nothing.
  std::vector<Run> runs = {};
  /// Stands for the memory of all the items. `shareContainer` makes it.
  std::shared_ptr<Storage> storage = nullptr;

  SymInt length() const;
};

using SharedContainer = std::shared_ptr<const Container>;

/// Joins runs that are alike, drops empty ones, blends more than 1,024, and gives the container a storage.
SharedContainer shareContainer(ShapeEnv& env, Container container);

/// The sizes that cover the items of both runs.
std::optional<Dims> commonSizes(const ShapeEnv& env, const Container::Run& a, const Container::Run& b);

/// One run that covers them all.
Container::Run blendRuns(const ShapeEnv& env, std::span<const Container::Run> runs);

/// `sequence(2 x float32[s0, 3], u0 x float32[?, 3])`, or `optional(float32[4])`.
std::string toString(const Container& container);

}  // namespace metatrace
