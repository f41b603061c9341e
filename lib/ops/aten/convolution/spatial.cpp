#include "aten/convolution/spatial.h"

namespace metatrace::aten {
namespace {

/// Whether the contiguous and the channels-last format put every element in the same place.
SymBool formatsCoincide(const Dims& sizes) {
  SymBool isOnePixel = true;
  for (size_t dim = 2; dim < sizes.size(); ++dim) isOnePixel &= sizes[dim] == 1;
  return isOnePixel | (sizes[1] == 1);
}

}  // namespace

Dims perDimension(OpCall& op, ArgKey key, size_t count, std::string_view what) {
  Dims items = op.symInts(key);
  if (items.size() == 1) items.resize(count, items[0]);
  op.require(items.size() == count, "{} must have 1 or {} items, not {}", what, count, items.size());
  return items;
}

Dims exactList(OpCall& op, ArgKey key, size_t count, std::string_view what) {
  Dims items = op.symInts(key);
  op.require(items.size() == count, "{} must have {} items, not {}", what, count, items.size());
  return items;
}

InlineVector<bool, 4> outputMask(OpCall& op, size_t count) {
  InlineVector<bool, 4> mask;
  for (const SymInt item : exactList(op, "output_mask", count, "output_mask"))
    mask.push_back(op.decide(item != 0, "whether a gradient is asked for"));
  return mask;
}

void requireImageRank(OpCall& op, const MetaTensor& self, size_t count) {
  const size_t rank = self.sizes().size();
  op.require(rank == count + 1 || rank == count + 2, "the input must have {} or {} dimensions, not {}", count + 1,
             count + 2, rank);
}

void requireImage(OpCall& op, const MetaTensor& self, size_t count) {
  requireImageRank(op, self, count);
  for (const SymInt size : lastSizes(self.sizes(), count + 1))
    op.require(size > 0, "only the batch may be empty in an input of sizes {}", self.sizes());
}

void requireGradient(OpCall& op, const MetaTensor& gradient, const Dims& sizes, DType dtype) {
  op.requireEqual(gradient.sizes(), sizes, "the sizes of the gradient and of the forward result");
  op.require(gradient.dtype() == dtype, "the gradient must be {}, not {}", dtype, gradient.dtype());
}

Dims lastSizes(const Dims& sizes, size_t count) { return std::span<const SymInt>(sizes).last(count); }

Dims withLastSizes(Dims sizes, const Dims& last) {
  sizes.resize(sizes.size() - last.size());
  sizes.append(last);
  return sizes;
}

Format suggestedFormat(OpCall& op, const MetaTensor& source, const Dims& sizes) {
  if (source.hasCanonicalStrides() || (source.rank() != 4 && source.rank() != 5)) return {};
  const SymBool isExact = source.meta().hasExactUnitStrides;
  if (op.proves(isExact) || !op.proves(isExact | formatsCoincide(sizes)))
    return {suggestMemoryFormat(op.env(), source)};
  TensorMeta trusted = source.meta();
  trusted.hasExactUnitStrides = true;
  return {suggestMemoryFormat(op.env(), source.changed(std::move(trusted))), isExact};
}

Format resultFormat(OpCall& op, const MetaTensor& source, const Dims& sizes, KeepsFormat keeps) {
  const Device device = op.device();
  if (device.isCpu() || device.isCuda() || device.isMeta()) {
    const bool isKept = device.isCpu() ? keeps.onCpu : device.isCuda() ? keeps.onCuda : keeps.onMeta;
    return isKept ? suggestedFormat(op, source, sizes) : Format();
  }
  const Format format = suggestedFormat(op, source, sizes);
  if (format.isChannelsLast()) op.unsupported(fmt::format("whether {} keeps channels-last is not known", device));
  return format;
}

MetaTensor newImage(OpCall& op, const MetaTensor& source, const Dims& sizes, KeepsFormat keeps) {
  return op.newDense(sizes, resultFormat(op, source, sizes, keeps).strides(sizes), source.dtype());
}

}  // namespace metatrace::aten
