#include "checks.h"

#include "metatrace/tensor/format.h"

namespace metatrace {
namespace {

bool isQuantized(DType dtype) {
  return dtype == DType::QInt8 || dtype == DType::QUInt8 || dtype == DType::QInt32 || dtype == DType::QUInt4x2 ||
         dtype == DType::QUInt2x4;
}

void checkGeometry(const RealTensor& real) {
  checkSizes(real.sizes);
  if (!hasStorage(real)) return;
  if (real.strides.size() != real.sizes.size())
    throw InputError(fmt::format("the sizes {} come with the strides {}", real.sizes, real.strides));
  const RealStorage& storage = real.storage;
  if (storage.nbytes < 0 || storage.address.value_or(0) > UINTPTR_MAX - storage.nbytes)
    throw InputError(fmt::format("a storage cannot have {} bytes there", storage.nbytes));
  if (real.offset < 0) throw InputError(fmt::format("the offset {} is negative", real.offset));
  const int64_t ragged = real.traits.ragged.dim;
  if (real.traits.layout == Layout::Jagged && (ragged < 1 || ragged >= std::ssize(real.sizes)))
    throw InputError(fmt::format("dimension {} of {} cannot be ragged", ragged, real.sizes));
}

void checkTensor(const RealTensor& real, int& count) {
  if (++count > kMostLinkedTensors)
    throw Unsupported(fmt::format("it is linked to more than {} tensors, or to itself", kMostLinkedTensors));
  if (isQuantized(real.dtype)) throw Unsupported("it is quantized");
  if (real.isNested && real.traits.layout != Layout::Jagged) throw Unsupported("it is a strided nested tensor");
  if (real.base && isSparse(real.base->traits.layout)) throw Unsupported("it is a view of a sparse tensor");
  if (real.base && real.base->base) throw InputError("the base of a view is a view itself");
  checkGeometry(real);

  if (real.base) checkTensor(*real.base, count);
  if (real.grad) checkTensor(*real.grad, count);
  for (const RealTensor::Inner& inner : real.inner) {
    if (!inner.tensor) throw InputError(fmt::format("the inner tensor {} is null", inner.name));
    checkTensor(*inner.tensor, count);
  }
}

}  // namespace

void checkRank(size_t rank) {
  if (rank > kHighestRank) throw Unsupported(fmt::format("it has more than {} dimensions", kHighestRank));
}

void checkSizes(const Ints& sizes) {
  checkRank(sizes.size());
  for (const int64_t size : sizes)
    if (size < 0) throw InputError(fmt::format("one of the sizes {} is negative", sizes));
}

void checkConvertible(const RealTensor& real, const ConvertOptions& options) {
  int count = 0;
  checkTensor(real, count);
  if (!options.dynamicDims) return;
  const int64_t rank = std::ssize(real.sizes);
  for (const int64_t dim : *options.dynamicDims)
    if (dim < -rank || dim >= rank)
      throw InputError(fmt::format("{}{} has no dimension {} to make dynamic", real.dtype, real.sizes, dim));
}

}  // namespace metatrace
