#pragma once

#include "metatrace/convert/identity.h"
#include "metatrace/convert/traits.h"
#include "metatrace/tensor/meta_tensor.h"

namespace metatrace {

/// The most tensors that one description may hold, counting bases, gradients and inner tensors.
constexpr int kMostLinkedTensors = 256;

/// The memory under a real tensor. A runtime that has storage objects gives `identity`, and sharing is then exact.
/// One that has only pointers gives `address`, and sharing is inferred from overlap. With neither, a view is on its
/// base's storage and any other tensor on its own.
struct RealStorage {
  /// With an address, this may name an object whose life guarantees the memory, in place of an owner.
  Identity identity = {};
  int64_t nbytes = 0;
  /// The first byte, which is never read. Null overlaps nothing.
  std::optional<uintptr_t> address = std::nullopt;
  /// Keeps the address from being reused. It is held for as long as both the fake and its converter live.
  std::shared_ptr<const void> owner = nullptr;
};

/// A snapshot of a real tensor's metadata. It is a plain value that may be stored, and may outlive the tensor.
struct RealTensor {
  struct Inner {
    std::string name;
    std::shared_ptr<const RealTensor> tensor;
  };

  /// An anonymous tensor gets a new fake each time.
  Identity identity = {};
  /// Ignored for the sparse and MKL-DNN layouts, as are the strides and the offset.
  RealStorage storage = {};
  DType dtype = DType::Float32;
  Device device = {};
  /// Strides and the offset count this tensor's own elements. A ragged size, and the first stride with it, is given as
  /// if it were 1.
  Ints sizes = {};
  Ints strides = {};
  int64_t offset = 0;
  bool requiresGrad = false;
  bool isConj = false;
  bool isNeg = false;
  /// It is a list of tensors of unequal sizes. Only the jagged layout can describe one.
  bool isNested = false;
  TensorTraits traits = {};
  /// Null unless this is a view. A base is no view itself.
  std::shared_ptr<const RealTensor> base = nullptr;
  std::shared_ptr<const RealTensor> grad = nullptr;
  /// For a wrapper such as a DTensor: the tensors that hold its data, and whatever else is needed to rebuild it.
  std::vector<Inner> inner = {};
  std::shared_ptr<const void> context = nullptr;
};

}  // namespace metatrace
