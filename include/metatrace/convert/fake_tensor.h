#pragma once

#include "metatrace/convert/real_tensor.h"

namespace metatrace {

/// The data-free twin of a real tensor: a MetaTensor, and what operators' rules have no use for.
///
/// A sparse one has strides of 0 and an empty storage of its own, and rules must not be applied to it.
///
/// Its converter may still change it in two ways. Converting the source again brings `grad` and `context` up to date.
/// And where sharing is inferred, a later tensor that reaches below this one's storage, or joins it to another, moves
/// this one to a new offset and storage, so convert all inputs before computing with any.
struct FakeTensor : MetaTensor {
  struct Inner {
    std::string name;
    std::shared_ptr<const FakeTensor> tensor;
  };

  TensorTraits traits = {};
  /// The fake whose MetaTensor is `base()`.
  std::shared_ptr<const FakeTensor> viewOf = nullptr;
  std::shared_ptr<const FakeTensor> grad = nullptr;
  std::vector<Inner> inner = {};
  std::shared_ptr<const void> context = nullptr;
  /// Its storage was found by overlap of addresses, so a fake on another storage may still be a slice of one buffer.
  bool isSharingInferred = false;
  /// The converter's record of the memory that this stands for, where sharing is inferred.
  std::shared_ptr<void> claim = nullptr;
};

struct Difference {
  /// A path such as `grad.dtype` or `_base.sizes`.
  std::string field;
  std::string real;
  std::string fake;
};

/// `grad.dtype is float32 in the real tensor and float16 in the fake`.
std::string toString(const Difference& difference);

struct CompareOptions {
  /// Leaves out sizes, strides and the offset.
  bool skipGeometry = false;
};

/// The first field in which a fake does not match a real tensor, through bases, gradients and inner tensors.
/// Formulas count at their example values, and nothing is recorded. An MKL-DNN tensor matches a strided fake, and the
/// offset into an inferred storage is not compared.
[[nodiscard]] std::optional<Difference> firstDifference(const RealTensor& real, const FakeTensor& fake,
                                                        CompareOptions options = {});

}  // namespace metatrace
