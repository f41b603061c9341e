#include "geometry.h"

#include "checks.h"
#include "metatrace/tensor/strides.h"

#include <fmt/core.h>
#include <llvm/ADT/STLExtras.h>

#include <algorithm>
#include <tuple>

namespace metatrace {
namespace {

uint64_t magnitude(int64_t value) { return value < 0 ? -static_cast<uint64_t>(value) : value; }

/// The dimensions from the inside out. Of two with one stride, a size of 0 or 1 is the inner, or they would overlap.
Ints innermostFirst(const RealTensor& real) {
  Ints order;
  for (size_t dim = 0; dim < real.sizes.size(); ++dim) order.push_back(static_cast<int64_t>(dim));
  auto key = [&](int64_t dim) { return std::tuple(magnitude(real.strides[dim]), real.sizes[dim] > 1, -dim); };
  llvm::sort(order, [&](int64_t a, int64_t b) { return key(a) < key(b); });
  return order;
}

/// Whether the tensor covers its storage with no gap and no overlap.
bool fillsStorage(const RealTensor& real) {
  int64_t span = 1;
  bool isEmpty = false;
  for (const int64_t dim : innermostFirst(real)) {
    const int64_t size = real.sizes[dim];
    if (real.strides[dim] != span || __builtin_mul_overflow(span, std::max<int64_t>(size, 1), &span)) return false;
    isEmpty |= size == 0;
  }
  const int64_t item = itemSize(real.dtype);
  return real.offset == 0 && real.storage.nbytes % item == 0 && real.storage.nbytes / item == (isEmpty ? 0 : span);
}

}  // namespace

TensorMeta Geometry::meta() {
  TensorMeta meta{.dtype = real_.dtype, .isConj = real_.isConj, .isNeg = real_.isNeg};
  meta.requiresGrad = real_.requiresGrad;
  for (size_t dim = 0; dim < real_.sizes.size(); ++dim) meta.sizes.push_back(size(dim));
  if (hasStorage(real_)) {
    meta.strides = strides(meta.sizes);
    meta.offset = freeValue(real_.offset, "storage_offset()");
  } else {
    meta.strides = isSparse(real_.traits.layout) ? Dims(meta.sizes.size(), 0) : contiguousStrides(meta.sizes);
  }
  return meta;
}

SymInt Geometry::storageBytes(const TensorMeta& meta) {
  if (symbols_.dynamicDims == 0 || real_.traits.layout == Layout::Jagged) return real_.storage.nbytes;
  return fillsStorage(real_) ? product(meta.sizes) * itemSize(meta.dtype) : bytes(real_.storage.nbytes);
}

SymInt Geometry::bytes(int64_t example) { return freeValue(example, "untyped_storage().nbytes()"); }

SymInt Geometry::size(size_t dim) {
  const TensorTraits& traits = real_.traits;
  if (traits.layout == Layout::Jagged && traits.ragged.dim == static_cast<int64_t>(dim)) return raggedSize();
  const int64_t example = real_.sizes[dim];
  if ((symbols_.dynamicDims >> dim & 1) == 0 || isSparse(traits.layout)) return example;

  auto origin = [&] { return fmt::format("{}.size({})", symbols_.name, dim); };
  const size_t declared = env_.symbols().size();
  const SymInt size = env_.newSize(example, {.reason = origin()});
  // The environment's options made it a constant or another dimension's symbol, which is an assumption to own up to.
  if (env_.symbols().size() == declared)
    env_.require(newSymbol(example, origin()) == size,
                 size.isConstant() ? "sizes of 0 and 1 are fixed" : "equal sizes share a symbol");
  return size;
}

/// A ragged size has no one value, so it is unbacked even where the other sizes are fixed.
SymInt Geometry::raggedSize() {
  constexpr std::string_view kReason = "the lengths of a jagged tensor's rows";
  std::string name = fmt::format("j{}", magnitude(real_.traits.ragged.id));
  for (; const Symbol* found = env_.findSymbol(name); name += '_')
    if (found->origin.reason == kReason) return found->value;
  return env_.newUnbacked({.min = 0}, kReason, std::move(name));
}

Dims Geometry::strides(const Dims& sizes) {
  Dims strides;
  for (const int64_t stride : real_.strides) strides.push_back(stride);
  if (symbols_.dynamicDims != 0) {
    // What each dimension so far spans. A stride that equals one of these takes its formula, the outermost on a tie.
    struct Span {
      uint64_t example;
      SymInt formula;
    };
    InlineVector<Span> spans{{1, 1}};
    for (const int64_t dim : innermostFirst(real_)) {
      const uint64_t example = magnitude(real_.strides[dim]);
      if (example == 0 || example > INT64_MAX) continue;
      const Span* fit = nullptr;
      for (const Span& span : spans) fit = span.example == example ? &span : fit;
      const SymInt stride =
          fit ? fit->formula : freeValue(static_cast<int64_t>(example), fmt::format("stride({})", dim));
      strides[dim] = real_.strides[dim] < 0 ? -stride : stride;
      // Eager counts a size of 0 as 1.
      if (real_.sizes[dim] == 0)
        spans.push_back({example, stride * max(sizes[dim], 1)});
      else if (int64_t span = 0; !__builtin_mul_overflow(example, real_.sizes[dim], &span))
        spans.push_back({static_cast<uint64_t>(span), stride * sizes[dim]});
    }
  }
  if (real_.traits.layout == Layout::Jagged)
    strides[0] = sizes[real_.traits.ragged.dim] * strides[real_.traits.ragged.dim];
  return strides;
}

/// An offset or a byte size of 0 is a fact about the tensor's make, and stays a constant.
SymInt Geometry::freeValue(int64_t example, std::string_view field) {
  if (symbols_.dynamicDims == 0 || example == 0) return example;
  return newSymbol(example, fmt::format("{}.{}", symbols_.name, field));
}

/// Unlike `newSize`, this always declares a symbol, and assumes nothing of it.
SymInt Geometry::newSymbol(int64_t example, std::string origin) {
  for (size_t number = env_.symbols().size();; ++number)
    if (std::string name = "s" + std::to_string(number); !env_.findSymbol(name))
      return env_.newSymbol(std::move(name), {.min = 0}, example, {.reason = std::move(origin)});
}

}  // namespace metatrace
