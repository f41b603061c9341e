#include "aten/eager.h"

namespace metatrace::aten::eager {
namespace {

/// The stride of merged dimensions is that of the innermost one whose size is not 1.
SymInt mergedStride(OpCall& op, const MetaTensor& self, int64_t first, int64_t end) {
  if (first == end) return 1;
  SymInt stride = self.stride(end - 1);
  SymInt inner = self.size(end - 1);
  for (int64_t dim = end - 1; dim-- > first; inner *= self.size(dim))
    if (!op.proves((inner != 1) | (self.size(dim) == 1) | (self.stride(dim) == stride * inner)))
      stride = select(inner == 1, self.stride(dim), stride);
  return stride;
}

}  // namespace

MetaTensor anyLayout(OpCall& op, const MetaTensor& self) {
  return op.recorder() || self.hasCanonicalStrides() ? self : op.newContiguous(self.sizes(), self.dtype());
}

MetaTensor contiguousView(OpCall& op, const MetaTensor& self, const Dims& sizes) {
  const MetaTensor dense = op.call("aten.contiguous.default", {anyLayout(op, self)});
  if (dense.hasCanonicalStrides()) return view(op, dense, sizes);
  return op.call("aten.as_strided.default", {dense, sizes, contiguousStrides(sizes), dense.offset()});
}

SymBool areMergeable(const MetaTensor& self, int64_t first, int64_t end) {
  SymBool holds = true;
  if (self.hasCanonicalStrides()) return holds;
  for (int64_t outer = first; outer < end; ++outer) {
    SymInt extent = 1;
    for (int64_t inner = outer + 1; inner < end; ++inner) {
      extent *= self.size(inner);
      holds &= (self.size(outer) == 1) | (self.size(inner) == 1) | (self.stride(outer) == self.stride(inner) * extent);
    }
  }
  return holds;
}

MetaTensor merged(OpCall& op, const MetaTensor& self, const Ints& counts) {
  const MetaTensor source = anyLayout(op, self);
  Dims sizes;
  Dims strides;
  SymBool isView = true;
  int64_t first = 0;
  for (const int64_t count : counts) {
    sizes.push_back(product(std::span<const SymInt>(source.sizes()).subspan(first, count)));
    if (!source.hasCanonicalStrides()) strides.push_back(mergedStride(op, source, first, first + count));
    isView &= areMergeable(source, first, first + count);
    first += count;
  }
  if (source.hasCanonicalStrides()) return view(op, source, sizes);
  if (op.decideLayout(isView, "whether reshape copies"))
    return op.call("aten.as_strided.default", {source, sizes, strides, source.offset()});
  return view(op, op.call("aten.clone.default", {source, named("memory_format", MemoryFormat::Contiguous)}), sizes);
}

RuleFunction forwardsTo(std::string name, size_t result) {
  return [name = std::move(name), result](OpCall& op) {
    const std::span<const Arg> args = op.args().first(op.args().size() - op.rule().destinations);
    op.returns(std::get<MetaTensor>(op.callAll(op.rule().sibling(name), args).at(result)));
  };
}

}  // namespace metatrace::aten::eager
