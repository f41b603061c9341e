#pragma once

#include "metatrace/support/inline_vector.h"
#include "metatrace/tensor/dtype.h"
#include "metatrace/tensor/layout.h"
#include "metatrace/tensor/storage.h"

namespace metatrace {

/// Sizes or strides.
using Dims = InlineVector<SymInt, 5>;
/// Dimension numbers, and other short lists of plain integers.
using Ints = InlineVector<int64_t, 5>;

constexpr int64_t kHighestRank = 64;

/// Everything about a tensor but its storage. Strides and the offset count elements.
struct TensorMeta {
  DType dtype = DType::Float32;
  Dims sizes = {};
  Dims strides = {};
  SymInt offset = 0;
  /// Where this holds, the strides of size-1 dimensions are eager's too. They address nothing, so the condition is no
  /// guard, until an operator's choice of layout hangs on such a stride.
  SymBool hasExactUnitStrides = true;
  bool isConj = false;
  bool isNeg = false;
  bool requiresGrad = false;
  /// It stands for a Python number, which counts least in type promotion.
  bool isWrappedNumber = false;
};

/// A tensor without data: a shared, immutable description. An operator that changes a tensor's metadata in place
/// returns a new MetaTensor on the same storage. A default-constructed one is null.
class MetaTensor {
public:
  MetaTensor() = default;
  /// Throws ShapeError if sizes and strides differ in number, or the rank is above 64.
  MetaTensor(TensorMeta&& meta, std::shared_ptr<Storage> storage, MetaTensor base = {});

  /// A contiguous tensor on a new storage.
  static MetaTensor contiguous(const ShapeEnv& env, const Dims& sizes, DType dtype, Device device = {});
  /// A tensor on a new storage that is just large enough for it.
  static MetaTensor strided(const ShapeEnv& env, TensorMeta meta, Device device = {});

  /// A view of this tensor's base, with the given metadata.
  MetaTensor view(TensorMeta meta) const { return {std::move(meta), storage(), base() ? base() : *this}; }
  MetaTensor view(Dims sizes, Dims strides, SymInt offset) const;
  /// This tensor after its metadata was changed in place. It is a view only if this one is.
  MetaTensor changed(TensorMeta meta) const { return {std::move(meta), storage(), base()}; }

  /// Another tensor with this one's metadata, which the two share.
  MetaTensor onStorage(std::shared_ptr<Storage> storage, MetaTensor base = {}) const;

  explicit operator bool() const { return state_ != nullptr; }
  bool isSameAs(const MetaTensor& other) const { return state_ == other.state_; }
  /// For hashing: equal exactly where `isSameAs` holds, while the tensors live.
  const void* identity() const { return state_.get(); }

  const TensorMeta& meta() const;
  const std::shared_ptr<Storage>& storage() const;
  /// The tensor that this one is a view of, which is never a view itself. Null if this is no view.
  const MetaTensor& base() const;
  SymInt numel() const;
  /// Whether the strides are the very formulas of a new contiguous tensor, those of size-1 dimensions included.
  bool hasCanonicalStrides() const;

  DType dtype() const { return meta().dtype; }
  Device device() const { return storage()->device(); }
  int64_t rank() const { return static_cast<int64_t>(meta().sizes.size()); }
  const Dims& sizes() const { return meta().sizes; }
  const Dims& strides() const { return meta().strides; }
  SymInt offset() const { return meta().offset; }
  /// A negative dimension counts from the end. One out of range throws ShapeError.
  SymInt size(int64_t dim) const { return sizes()[index(dim)]; }
  SymInt stride(int64_t dim) const { return strides()[index(dim)]; }
  bool isConj() const { return meta().isConj; }
  bool isNeg() const { return meta().isNeg; }
  bool requiresGrad() const { return meta().requiresGrad; }
  bool sharesStorageWith(const MetaTensor& other) const { return storage() == other.storage(); }

private:
  struct Description;
  struct State;

  size_t index(int64_t dim) const {
    if (dim < -rank() || dim >= rank()) throwNoDimension(dim);
    return dim < 0 ? dim + rank() : dim;
  }
  [[noreturn]] void throwNoDimension(int64_t dim) const;

  std::shared_ptr<const State> state_;
};

struct MetaTensor::Description {
  explicit Description(TensorMeta&& meta);

  TensorMeta meta;
  SymInt numel = 1;
  bool hasCanonicalStrides = true;
  bool hasZeroStride = false;
};

struct MetaTensor::State {
  State(std::shared_ptr<const Description> description, std::shared_ptr<Storage>&& storage, MetaTensor&& base);

  std::shared_ptr<const Description> description;
  std::shared_ptr<Storage> storage;
  MetaTensor base;
};

inline const TensorMeta& MetaTensor::meta() const { return state_->description->meta; }
inline const std::shared_ptr<Storage>& MetaTensor::storage() const { return state_->storage; }
inline const MetaTensor& MetaTensor::base() const { return state_->base; }
inline SymInt MetaTensor::numel() const { return state_->description->numel; }
inline bool MetaTensor::hasCanonicalStrides() const { return state_->description->hasCanonicalStrides; }

/// Bytes from the start of the storage to the end of the last element, or 0 if there is no element.
SymInt extentInBytes(const TensorMeta& meta);
/// The bytes of that many elements, several to a byte where they are narrower.
SymInt packedBytes(SymInt count, DType dtype);

/// `[s0, 3]`.
std::string toString(const Dims& dims);
std::string toString(const Ints& ints);
/// `float32[s0, 3]`.
std::string toString(const MetaTensor& tensor);

}  // namespace metatrace
