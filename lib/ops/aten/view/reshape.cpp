// Views that give the same elements other sizes: reshaping, squeezing and broadcasting.

#include "aten/view/view.h"
#include "broadcast.h"
#include "traffic.h"

namespace metatrace::aten {
namespace {

MetaTensor viewRule(OpCall& op, const MetaTensor& self) { return view(op, self, op.symInts(1)); }
MetaTensor viewAs(OpCall& op, const MetaTensor& self) { return view(op, self, op.tensor(1).sizes()); }
void unsafeView(OpCall& op) { op.returns(withoutBase(viewRule(op, op.tensor(0)))); }
MetaTensor reshapeRule(OpCall& op, const MetaTensor& self) { return reshape(op, self, op.symInts(1)); }
MetaTensor reshapeAs(OpCall& op, const MetaTensor& self) { return reshape(op, self, op.tensor(1).sizes()); }
MetaTensor flattenRule(OpCall& op, const MetaTensor& self) { return flatten(op, self, op.integer(1), op.integer(2)); }
MetaTensor ravel(OpCall& op, const MetaTensor& self) { return view(op, contiguous(op, self), {self.numel()}); }

void reshapeCopy(OpCall& op) {
  const MetaTensor& self = op.tensor(0);
  op.returns(withElementsOf(op.newContiguous(inferSizes(op, op.symInts(1), self.numel()), self.dtype()), self));
}

MetaTensor unflatten(OpCall& op, const MetaTensor& self) {
  const int64_t dim = op.wrapDim(op.integer(1), self.rank());
  const Dims parts = op.symInts(2);
  op.require(!parts.empty(), "a dimension cannot be unflattened into no sizes");
  const Dims inferred = inferSizes(op, parts, self.size(dim));
  const std::span<const SymInt> old = self.sizes();
  Dims sizes(old.first(dim));
  sizes.append(inferred);
  sizes.append(old.subspan(dim + 1));
  return view(op, self, sizes);
}

/// Drops those of the dimensions in the bit set whose size is 1.
MetaTensor squeezeAmong(OpCall& op, const MetaTensor& self, uint64_t candidates) {
  Dims sizes;
  Dims strides;
  for (int64_t dim = 0; dim < self.rank(); ++dim) {
    if ((candidates >> dim & 1) != 0 && op.decide(self.size(dim) == 1, "whether a dimension is squeezed")) continue;
    sizes.push_back(self.size(dim));
    strides.push_back(self.stride(dim));
  }
  return self.view(std::move(sizes), std::move(strides), self.offset());
}

/// In place, eager squeezes chosen dimensions of a conjugated or negated view by resizing it, which resets the strides.
MetaTensor squeezeChosen(OpCall& op, const MetaTensor& self, const Ints& dims) {
  MetaTensor result = squeezeAmong(op, self, distinctDims(op, dims, self.rank()));
  const bool isResized =
      (self.isConj() || self.isNeg()) && op.rule().schema.parameters()[0].isMutated && result.rank() != self.rank();
  return isResized ? self.view(result.sizes(), contiguousStrides(result.sizes()), self.offset()) : result;
}

MetaTensor squeezeAll(OpCall& op, const MetaTensor& self) { return squeezeAmong(op, self, ~uint64_t{0}); }
MetaTensor squeezeOne(OpCall& op, const MetaTensor& self) { return squeezeChosen(op, self, {op.integer(1)}); }
MetaTensor squeezeSome(OpCall& op, const MetaTensor& self) { return squeezeChosen(op, self, op.integers(1)); }
MetaTensor unsqueezeRule(OpCall& op, const MetaTensor& self) { return unsqueeze(op, self, op.integer(1)); }

MetaTensor expandRule(OpCall& op, const MetaTensor& self) { return expand(op, self, op.symInts(1)); }
MetaTensor expandAs(OpCall& op, const MetaTensor& self) { return expand(op, self, op.tensor(1).sizes()); }

void broadcastTensors(OpCall& op) {
  const TensorList tensors = op.tensors(0);
  Dims sizes;
  for (const MetaTensor* tensor : tensors) sizes = broadcastSizes(op, sizes, tensor->sizes());
  for (const MetaTensor* tensor : tensors) {
    // Eager passes on one that has the sizes already, whose size-1 dimensions then keep their strides.
    const SymBool isKept = areEqual(tensor->sizes(), sizes);
    TensorMeta meta = expand(op, *tensor, sizes).meta();
    if (!areEqual(tensor->strides(), meta.strides).isTrue()) meta.hasExactUnitStrides &= !isKept;
    op.returns(tensor->view(std::move(meta)));
  }
}

void meshgrid(OpCall& op) {
  const TensorList tensors = op.tensors(0);
  const std::string_view indexing = op.isNone("indexing") ? "ij" : op.string("indexing");
  op.require(!tensors.empty(), "there must be at least one tensor");
  op.require(indexing == "ij" || indexing == "xy", "indexing must be 'ij' or 'xy', not '{}'", indexing);
  const bool swapsFirstTwo = indexing == "xy" && tensors.size() >= 2;
  auto axisOf = [&](size_t i) { return swapsFirstTwo && i < 2 ? 1 - i : i; };

  Dims sizes(tensors.size());
  for (size_t i = 0; i < tensors.size(); ++i) {
    op.require(tensors[i]->rank() <= 1, "tensor {} has more than one dimension", i);
    op.require(tensors[i]->dtype() == tensors[0]->dtype(), "dtypes differ: {} and {}", tensors[0]->dtype(),
               tensors[i]->dtype());
    sizes[axisOf(i)] = tensors[i]->numel();
  }
  for (size_t i = 0; i < tensors.size(); ++i) {
    Dims line(tensors.size(), 1);
    line[axisOf(i)] = tensors[i]->numel();
    op.returns(expand(op, view(op, *tensors[i], line), sizes));
  }
}

void registerAtLeast(RuleTable& rules, int64_t rank) {
  rules.add(fmt::format("aten.atleast_{}d.default", rank), "(Tensor self) -> Tensor",
            [rank](OpCall& op) { op.returns(atLeastRank(op, op.tensor(0), rank)); });
  rules
      .add(fmt::format("aten.atleast_{}d.Sequence", rank), "(Tensor[] tensors) -> Tensor[]",
           [rank](OpCall& op) {
             for (const MetaTensor* tensor : op.tensors(0)) op.returns(atLeastRank(op, *tensor, rank));
           })
      .devices(DevicePolicy::Mixed);
}

}  // namespace

MetaTensor atLeastRank(OpCall& op, const MetaTensor& self, int64_t rank) {
  MetaTensor result = self;
  while (result.rank() < rank) result = unsqueeze(op, result, result.rank() == 2 ? 2 : 0);
  return result;
}

void registerReshapeRules(RuleTable& rules) {
  constexpr std::string_view kResized = "(Tensor self, SymInt[] size) -> Tensor";
  addView(rules, "aten.view.default", "SymInt[] size", viewRule);
  addView(rules, "aten.view_as.default", "Tensor other", viewAs).entry().devices(DevicePolicy::Mixed);
  rules.add("aten._unsafe_view.default", kResized, unsafeView).out("out", {.resizesContiguous = true});
  rules.add("aten.view_copy.default", kResized, reshapeCopy).out();
  rules.add("aten._reshape_copy.default", kResized, reshapeCopy);
  addView(rules, "aten.reshape.default", "SymInt[] shape", reshapeRule);
  addView(rules, "aten.reshape_as.default", "Tensor other", reshapeAs)
      .entry()
      .devices(DevicePolicy::Mixed)
      .traffic(sourceIfCopied);
  addView(rules, "aten.flatten.using_ints", "int start_dim=0, int end_dim=-1", flattenRule);
  addView(rules, "aten.unflatten.int", "int dim, SymInt[] sizes", unflatten);
  addView(rules, "aten.ravel.default", "", ravel);

  addView(rules, "aten.squeeze.default", "", squeezeAll).inPlace().copying();
  addView(rules, "aten.squeeze.dim", "int dim", squeezeOne).inPlace().copying("dim_out");
  addView(rules, "aten.squeeze.dims", "int[] dim", squeezeSome).inPlace().copying("dims_out");
  addView(rules, "aten.unsqueeze.default", "int dim", unsqueezeRule).inPlace().copying();
  for (const int64_t rank : {1, 2, 3}) registerAtLeast(rules, rank);

  addView(rules, "aten.expand.default", "SymInt[] size, *, bool implicit=False", expandRule).copying();
  addView(rules, "aten.expand_as.default", "Tensor other", expandAs).entry().devices(DevicePolicy::Mixed);
  addView(rules, "aten.broadcast_to.default", "SymInt[] size", expandRule);
  rules.add("aten.broadcast_tensors.default", "(Tensor[] tensors) -> Tensor[]", broadcastTensors)
      .devices(DevicePolicy::Mixed);
  rules.add("aten.meshgrid.default", "(Tensor[] tensors) -> Tensor[]", meshgrid);
  rules.add("aten.meshgrid.indexing", "(Tensor[] tensors, *, str indexing) -> Tensor[]", meshgrid);
}

}  // namespace metatrace::aten
