// Views that pick some of a storage's elements: slices, diagonals, sliding windows and explicit strides.

#include "aten/data_dependent.h"
#include "aten/view/view.h"

namespace metatrace::aten {
namespace {

/// For a result that may have elements where `self` has none, and where the formula of its offset means nothing.
SymInt keptOffset(OpCall& op, const MetaTensor& self) {
  const bool isFixed = self.offset().isConstant() && self.numel().isConstant() && self.storage()->nbytes().isConstant();
  const bool isExact = self.offset().isSameAs(0) || isFixed;
  if (!isExact && !op.decideLayout(self.numel() != 0, "whether the offset is known"))
    op.unsupported("it keeps the offset of an empty tensor");
  return self.offset();
}

MetaTensor sliceRule(OpCall& op, const MetaTensor& self) {
  return slice(op, self, op.integer(1), op.optionalSymInt(2), op.optionalSymInt(3), op.symInt(4));
}

/// Functionalisation undoes a slice with this: `src` is the tensor that `self` was cut from.
MetaTensor sliceInverse(OpCall& op, const MetaTensor& self) {
  const MetaTensor& whole = op.tensor(1);
  return asStrided(op, self, whole.sizes(), whole.strides(), whole.offset());
}

MetaTensor selectRule(OpCall& op, const MetaTensor& self) { return selectIndex(op, self, op.integer(1), op.symInt(2)); }

MetaTensor narrowRule(OpCall& op, const MetaTensor& self) {
  return narrow(op, self, op.integer(1), op.symInt(2), op.symInt(3));
}

MetaTensor narrowFromTensor(OpCall& op, const MetaTensor& self) {
  const MetaTensor& start = op.tensor(2);
  op.require(start.rank() == 0 && isInteger(start.dtype()), "start must be an integer tensor with no dimensions");
  return narrow(op, self, op.integer(1), asInt(itemOf(op, start)), op.symInt(3));
}

MetaTensor diagonalRule(OpCall& op, const MetaTensor& self) {
  return diagonal(op, self, op.symInt(1), op.integer(2), op.integer(3));
}

MetaTensor unfold(OpCall& op, const MetaTensor& self) {
  const int64_t dim = op.wrapDim(op.integer(1), self.rank());
  const SymInt window = op.symInt(2);
  const SymInt step = op.symInt(3);
  const SymInt size = self.rank() == 0 ? 1 : self.size(dim);
  op.require((window >= 0) & (window <= size), "a window of {} does not fit in the size {}", window, size);
  op.require(step > 0, "the step must be positive, not {}", step);
  if (self.rank() == 0) return self.view({window}, {1}, self.offset());

  Dims sizes = self.sizes();
  Dims strides = self.strides();
  sizes.push_back(window);
  strides.push_back(self.stride(dim));
  sizes[dim] = floorDiv(size - window, step) + 1;
  strides[dim] *= step;
  return self.view(std::move(sizes), std::move(strides), self.offset());
}

MetaTensor asStridedRule(OpCall& op, const MetaTensor& self) {
  return asStrided(op, self, op.symInts(1), op.symInts(2), op.optionalSymInt("storage_offset"));
}

MetaTensor resized(OpCall& op, const MetaTensor& self, const Dims& sizes, std::optional<MemoryFormat> format) {
  for (const SymInt size : sizes) op.require(size >= 0, "the size {} is negative", size);
  TensorMeta meta = self.meta();
  meta.sizes = sizes;
  meta.offset = keptOffset(op, self);
  if (format || self.hasCanonicalStrides() ||
      !op.decideLayout(areEqual(self.sizes(), sizes), "whether resizing keeps the strides")) {
    meta.strides = denseStrides(sizes, format.value_or(MemoryFormat::Contiguous));
    meta.hasExactUnitStrides = true;
  }
  if (!areEqual(self.sizes(), sizes).isTrue()) self.storage()->growTo(extentInBytes(meta));
  return self.changed(std::move(meta));
}

/// What the call changes: its first operand, or in the functional form a copy of that.
MetaTensor subjectOf(OpCall& op) {
  return op.rule().schema.parameters().front().isMutated ? op.tensor(0) : clone(op, op.tensor(0));
}

void resize(OpCall& op) { op.returns(resized(op, subjectOf(op), op.symInts(1), op.optionalMemoryFormat(2))); }

void resizeAs(OpCall& op) {
  const MetaTensor& model = op.tensor(1);
  std::optional<MemoryFormat> format = op.optionalMemoryFormat(2);
  if (format == MemoryFormat::Preserve) format = suggestMemoryFormat(op.env(), model);
  op.returns(resized(op, subjectOf(op), model.sizes(), format));
}

/// `self`, now on the elements of `source`. It keeps its own flags.
MetaTensor movedOnto(OpCall& op, const MetaTensor& self, const MetaTensor& source) {
  op.require(self.dtype() == source.dtype(), "dtypes differ: {} and {}", self.dtype(), source.dtype());
  op.require(self.device().type == source.device().type, "the operands are on both {} and {}", self.device(),
             source.device());
  TensorMeta meta = source.meta();
  meta.isConj = self.isConj();
  meta.isNeg = self.isNeg();
  meta.requiresGrad = self.requiresGrad();
  return {std::move(meta), source.storage()};
}

/// `untyped_storage().resize_`, as graphs spell it. FSDP frees a gathered weight with it, and takes the memory back.
void resizeStorage(OpCall& op) {
  op.require(op.symInt(1) >= 0, "the size {} is negative", op.symInt(1));
  Storage& storage = *op.tensor(0).storage();
  storage.resize(op.symInt(1));
  storage.noteWrite();
}

void setToSource(OpCall& op) { op.returns(movedOnto(op, subjectOf(op), op.tensor(1))); }
void setToNothing(OpCall& op) { op.returns(movedOnto(op, subjectOf(op), op.newContiguous({0}, op.tensor(0).dtype()))); }

}  // namespace

MetaTensor asStrided(OpCall& op, const MetaTensor& self, const Dims& sizes, const Dims& strides,
                     std::optional<SymInt> offset) {
  op.require(sizes.size() == strides.size(), "the sizes {} and strides {} differ in length", sizes, strides);
  for (const SymInt size : sizes) op.require(size >= 0, "the size {} is negative", size);
  for (const SymInt stride : strides) op.require(stride >= 0, "the stride {} is negative", stride);
  if (offset) op.require(*offset >= 0, "the offset {} is negative", *offset);

  TensorMeta meta = self.meta();
  meta.sizes = sizes;
  meta.strides = strides;
  meta.offset = offset ? *offset : keptOffset(op, self);
  meta.hasExactUnitStrides = true;
  if (!self.device().isMeta()) {
    const SymInt needed = extentInBytes(meta);
    const SymInt held = self.storage()->nbytes();
    op.require(needed <= held, "the view needs {} bytes of a storage that has {}", needed, held);
  }
  return self.view(std::move(meta));
}

void registerWindowRules(RuleTable& rules) {
  addView(rules, "aten.slice.Tensor", "int dim=0, SymInt? start=None, SymInt? end=None, SymInt step=1", sliceRule)
      .copying("Tensor_out");
  addView(rules, "aten.slice_inverse.default",
          "Tensor src, int dim=0, SymInt? start=None, SymInt? end=None, SymInt step=1", sliceInverse);
  addView(rules, "aten.select.int", "int dim, SymInt index", selectRule).copying("int_out");
  addView(rules, "aten.narrow.default", "int dim, SymInt start, SymInt length", narrowRule).copying();
  addView(rules, "aten.narrow.Tensor", "int dim, Tensor start, SymInt length", narrowFromTensor)
      .entry()
      .devices(DevicePolicy::Mixed);
  addView(rules, "aten.diagonal.default", "int offset=0, int dim1=0, int dim2=1", diagonalRule).copying();
  rules.add("aten.linalg_diagonal.default", "(Tensor(a) A, *, int offset=0, int dim1=-2, int dim2=-1) -> Tensor(a)",
            [](OpCall& op) { op.returns(diagonalRule(op, op.tensor(0))); });
  addView(rules, "aten.unfold.default", "int dimension, int size, int step", unfold).copying();

  addView(rules, "aten.as_strided.default", "SymInt[] size, SymInt[] stride, SymInt? storage_offset=None",
          asStridedRule)
      .inPlace()
      .copying();
  addView(rules, "aten._reshape_alias.default", "SymInt[] size, SymInt[] stride", asStridedRule).copying();
  rules
      .add("aten.resize_.default",
           "(Tensor(a!) self, SymInt[] size, *, MemoryFormat? memory_format=None) -> Tensor(a!)", resize)
      .keepsData();
  rules
      .add("aten.resize_as_.default",
           "(Tensor(a!) self, Tensor the_template, *, MemoryFormat? memory_format=None) -> Tensor(a!)", resizeAs)
      .keepsData()
      .devices(DevicePolicy::Mixed);
  rules.add("aten.resize.default", "(Tensor self, SymInt[] size, *, MemoryFormat? memory_format=None) -> Tensor",
            resize);
  rules
      .add("aten.resize_as.default",
           "(Tensor self, Tensor the_template, *, MemoryFormat? memory_format=None) -> Tensor", resizeAs)
      .devices(DevicePolicy::Mixed);
  rules.add("aten.set.source_Tensor", "(Tensor self, Tensor source) -> Tensor", setToSource);
  rules.add("aten.set.default", "(Tensor self) -> Tensor", setToNothing);
  rules.add("inductor.resize_storage_bytes_.default", "(Tensor variable, SymInt new_size) -> ()", resizeStorage)
      .effects({.hasSideEffects = true});
  rules.add("aten.set_.source_Tensor", "(Tensor(a!) self, Tensor source) -> Tensor(a!)", setToSource).keepsData();
  rules.add("aten.set_.default", "(Tensor(a!) self) -> Tensor(a!)", setToNothing).keepsData();
}

}  // namespace metatrace::aten
