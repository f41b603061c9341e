#include "metatrace/tensor/meta_tensor.h"

#include "dense.h"
#include "metatrace/tensor/format.h"
#include "metatrace/tensor/strides.h"

namespace metatrace {

MetaTensor::Description::Description(TensorMeta&& meta) : meta(std::move(meta)) {
  const TensorMeta& own = this->meta;
  if (own.sizes.size() != own.strides.size())
    throw ShapeError(fmt::format("{} sizes come with {} strides", own.sizes.size(), own.strides.size()));
  if (own.sizes.size() > kHighestRank) throw ShapeError("a tensor cannot have more than 64 dimensions");

  hasCanonicalStrides = own.hasExactUnitStrides.isTrue();
  bool isEmpty = false;
  for (size_t dim = own.sizes.size(); dim-- > 0;) {
    hasCanonicalStrides &= own.strides[dim].isSameAs(numel);
    isEmpty |= own.sizes[dim].isSameAs(0);
    hasZeroStride |= own.strides[dim].isSameAs(0);
    numel *= strideFactor(own.sizes[dim]);
  }
  if (isEmpty) numel = 0;
}

MetaTensor::State::State(std::shared_ptr<const Description> description, std::shared_ptr<Storage>&& storage,
                         MetaTensor&& base)
    : description(std::move(description)), storage(std::move(storage)), base(std::move(base)) {
  if (this->description->hasZeroStride) this->storage->noteZeroStride();
}

MetaTensor::MetaTensor(TensorMeta&& meta, std::shared_ptr<Storage> storage, MetaTensor base)
    : state_(std::make_shared<State>(std::make_shared<Description>(std::move(meta)), std::move(storage),
                                     std::move(base))) {}

MetaTensor MetaTensor::onStorage(std::shared_ptr<Storage> storage, MetaTensor base) const {
  MetaTensor twin;
  twin.state_ = std::make_shared<State>(state_->description, std::move(storage), std::move(base));
  return twin;
}

MetaTensor MetaTensor::contiguous(const ShapeEnv& env, const Dims& sizes, DType dtype, Device device) {
  return denseTensor(env, sizes, {contiguousStrides(sizes)}, dtype, device);
}

MetaTensor MetaTensor::strided(const ShapeEnv& env, TensorMeta meta, Device device) {
  const SymInt nbytes = meta.sizes.size() == meta.strides.size() ? extentInBytes(meta) : 0;
  return {std::move(meta), std::make_shared<Storage>(env, device, nbytes)};
}

MetaTensor MetaTensor::view(Dims sizes, Dims strides, SymInt offset) const {
  const TensorMeta& own = meta();
  return {{own.dtype, std::move(sizes), std::move(strides), offset, own.hasExactUnitStrides, own.isConj, own.isNeg,
           own.requiresGrad},
          storage(),
          base() ? base() : *this};
}

void MetaTensor::throwNoDimension(int64_t dim) const {
  throw ShapeError(fmt::format("{} has no dimension {}", *this, dim));
}

SymInt extentInBytes(const TensorMeta& meta) {
  SymInt elements = meta.offset + 1;
  SymBool isEmpty = false;
  for (size_t dim = 0; dim < meta.sizes.size(); ++dim) {
    elements += (meta.sizes[dim] - 1) * meta.strides[dim];
    isEmpty |= meta.sizes[dim] == 0;
  }
  const SymInt bytes = elements * itemSize(meta.dtype);
  return elements.isSameAs(product(meta.sizes)) ? bytes : select(isEmpty, 0, bytes);
}

SymInt packedBytes(SymInt count, DType dtype) {
  const int64_t bits = packedBits(dtype);
  return bits % 8 == 0 ? count * (bits / 8) : ceilDiv(count * bits, 8);
}

template <class List>
static std::string listToString(const List& list) {
  std::string text = "[";
  for (const SymInt item : list) text += (text.size() > 1 ? ", " : "") + toString(item);
  return text + "]";
}

std::string toString(const Dims& dims) { return listToString(dims); }
std::string toString(const Ints& ints) { return listToString(ints); }
std::string toString(const MetaTensor& tensor) { return toString(tensor.dtype()) + toString(tensor.sizes()); }

}  // namespace metatrace
