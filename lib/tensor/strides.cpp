// Dense strides, and questions about one tensor's layout.

#include "metatrace/tensor/strides.h"

#include "dense.h"
#include "metatrace/tensor/format.h"
#include "metatrace/tensor/row_major.h"

#include <llvm/ADT/STLExtras.h>
#include <llvm/Support/MathExtras.h>

#include <algorithm>

namespace metatrace {
namespace {

size_t rankOf(MemoryFormat channelsLast) { return channelsLast == MemoryFormat::ChannelsLast ? 4 : 5; }

Ints channelsLastOrder(size_t rank) { return rank == 4 ? Ints{1, 3, 2, 0} : Ints{1, 4, 3, 2, 0}; }

Ints contiguousOrder(size_t rank) {
  Ints order;
  for (size_t dim = rank; dim-- > 0;) order.push_back(static_cast<int64_t>(dim));
  return order;
}

SymBool isDenseInOrder(const MetaTensor& tensor, const Ints& innermostFirst) {
  SymBool isDense = true;
  SymInt expected = 1;
  for (const int64_t dim : innermostFirst) {
    const SymInt size = tensor.size(dim);
    if (!tensor.stride(dim).isSameAs(expected)) isDense &= (size == 1) | (tensor.stride(dim) == expected);
    if (isDense.isFalse()) break;
    expected *= size;
  }
  return isDense;
}

/// Whether two dimensions that are larger than 1 stand against the order. No stride of a size-1 dimension undoes that.
SymBool breaksOrder(const ShapeEnv& env, const MetaTensor& tensor, const Ints& innermostFirst) {
  SymBool best = false;
  for (size_t outer = 1; outer < innermostFirst.size(); ++outer) {
    for (size_t inner = 0; inner < outer; ++inner) {
      const int64_t a = innermostFirst[inner];
      const int64_t b = innermostFirst[outer];
      const SymBool breaks = (tensor.size(a) != 1) & (tensor.size(b) != 1) & (tensor.stride(b) < tensor.stride(a));
      if (env.proves(breaks)) return true;
      if (best.isFalse() && env.likely(breaks)) best = breaks;
    }
  }
  return best;
}

}  // namespace

Ints rowMajorStrides(const Ints& sizes) {
  Ints strides(sizes.size(), 1);
  for (size_t dim = sizes.size(); dim-- > 1;)
    if (llvm::MulOverflow(strides[dim], std::max<int64_t>(sizes[dim], 1), strides[dim - 1]))
      throw InputError(fmt::format("the sizes {} overflow 64 bits", sizes));
  return strides;
}

Dims contiguousStrides(const Dims& sizes) {
  Dims strides(sizes.size(), 1);
  for (size_t dim = sizes.size(); dim-- > 1;) strides[dim - 1] = strides[dim] * strideFactor(sizes[dim]);
  return strides;
}

Dims denseStrides(const Dims& sizes, const Ints& innermostFirst) {
  Dims strides(sizes.size());
  SymInt next = 1;
  for (const int64_t dim : innermostFirst) {
    strides[dim] = next;
    next *= strideFactor(sizes[dim]);
  }
  return strides;
}

Dims denseStrides(const Dims& sizes, MemoryFormat format) {
  if (format == MemoryFormat::Contiguous) return contiguousStrides(sizes);
  if (format == MemoryFormat::Preserve) throw ShapeError("preserve_format needs a tensor whose layout it keeps");
  if (sizes.size() != rankOf(format))
    throw ShapeError(fmt::format("{} needs {} dimensions, not {}", name(format), rankOf(format), sizes.size()));
  return denseStrides(sizes, channelsLastOrder(sizes.size()));
}

MetaTensor denseTensor(const ShapeEnv& env, const Dims& sizes, Strides strides, DType dtype, Device device,
                       bool requiresGrad) {
  auto storage = std::make_shared<Storage>(env, device, product(sizes) * itemSize(dtype));
  if (strides.mayHideZeroStride) storage->noteZeroStride();
  return {{.dtype = dtype,
           .sizes = sizes,
           .strides = std::move(strides.values),
           .hasExactUnitStrides = strides.hasExactUnitStrides,
           .requiresGrad = requiresGrad},
          std::move(storage)};
}

SymBool areEqual(const Dims& a, const Dims& b) {
  SymBool equal = a.size() == b.size();
  for (size_t i = 0; i < a.size() && !equal.isFalse(); ++i) equal &= a[i] == b[i];
  return equal;
}

SymBool isContiguous(const MetaTensor& tensor, MemoryFormat format) {
  const size_t rank = tensor.sizes().size();
  if (format == MemoryFormat::ChannelsLast || format == MemoryFormat::ChannelsLast3d)
    return rank == rankOf(format) ? isDenseInOrder(tensor, channelsLastOrder(rank)) : SymBool(false);
  if (tensor.hasCanonicalStrides()) return true;
  return (tensor.numel() == 0) | isDenseInOrder(tensor, contiguousOrder(rank));
}

Ints strideOrder(const ShapeEnv& env, const TensorMeta& meta) {
  Ints order = contiguousOrder(meta.sizes.size());
  llvm::sort(order, [&](int64_t a, int64_t b) {
    return std::pair(env.example(meta.strides[a]), b) < std::pair(env.example(meta.strides[b]), a);
  });
  return order;
}

SymBool isNonOverlappingAndDense(const ShapeEnv& env, const MetaTensor& tensor) {
  if (tensor.hasCanonicalStrides()) return true;
  return (tensor.numel() == 0) | isDenseInOrder(tensor, strideOrder(env, tensor.meta()));
}

MemoryFormat suggestMemoryFormat(ShapeEnv& env, const MetaTensor& tensor) {
  constexpr std::string_view kReason = "whether the input counts as channels-last";
  if ((tensor.rank() != 4 && tensor.rank() != 5) || tensor.hasCanonicalStrides()) return MemoryFormat::Contiguous;
  const Ints order = channelsLastOrder(tensor.rank());
  if (!env.proves(tensor.meta().hasExactUnitStrides)) {
    if (env.decideLayout(breaksOrder(env, tensor, order), kReason)) return MemoryFormat::Contiguous;
    env.limitLayout(tensor.meta().hasExactUnitStrides, kReason);
  }

  // Each stride clears the dimensions inside it, and some dimension inside the batch is wider than one channel.
  SymBool isChannelsLast = (tensor.stride(1) != 0) & (tensor.numel() != 0);
  SymInt least = 0;
  for (const int64_t dim : order) {
    isChannelsLast &= tensor.stride(dim) >= least;
    if (dim == 0) isChannelsLast &= least != tensor.stride(1);
    least = tensor.stride(dim) * tensor.size(dim);
  }
  if (!env.decideLayout(isChannelsLast, kReason)) return MemoryFormat::Contiguous;
  return tensor.rank() == 4 ? MemoryFormat::ChannelsLast : MemoryFormat::ChannelsLast3d;
}

}  // namespace metatrace
