// Tensors that are left uninitialised, or filled with one value.

#include "aten/factory/factory.h"
#include "aten/factory/options.h"
#include "aten/pointwise/dtype_checks.h"
#include "metatrace/tensor/contents.h"
#include "traffic.h"

namespace metatrace::aten {
namespace {

constexpr Writing kFills{.allowsExpanded = true};

MetaTensor filledWith(MetaTensor tensor, const SymScalar& value) {
  if (canHoldElements(tensor)) setElements(tensor, std::vector<SymScalar>(tensor.numel().inlineValue(), value));
  return tensor;
}

MetaTensor filledWith(OpCall& op, MetaTensor tensor, const Arg& value) {
  // A lone floating element may be rounded to infinity, and a kernel for no elements is not run.
  if (op.proves(tensor.numel() > (isInexact(tensor.dtype()) ? 1 : 0))) requireRepresentable(op, value, tensor.dtype());
  return value.kind() == Arg::Kind::Complex ? tensor : filledWith(std::move(tensor), value.scalar());
}

MetaTensor empty(OpCall& op) { return newOfSize(op); }
MetaTensor newEmpty(OpCall& op) { return newOfSize(op, op.tensor(0).dtype()); }

template <Make allocate, int value>
MetaTensor constant(OpCall& op) {
  return filledWith(allocate(op), SymInt(value));
}

template <Make allocate>
MetaTensor withFillValue(OpCall& op) {
  return filledWith(op, allocate(op), op.arg("fill_value"));
}

MetaTensor emptyForFillValue(OpCall& op) {
  const DType dtype = ResultType().add(op.arg("fill_value")).get();
  return newOfSize(op, dtype == DType::Complex32 ? DType::Complex64 : dtype);
}

MetaTensor emptyOut(OpCall& op) {
  op.require(op.isNone("memory_format"), "a memory format cannot be given with out=");
  return newOfSize(op);
}

MetaTensor scalarTensor(OpCall& op) { return filledWith(op, op.newContiguous({}, applyOptions(op)), op.arg(0)); }

MetaTensor emptyStrided(OpCall& op) {
  const MetaTensor* self = op.optionalTensor("self");
  const DType dtype = applyOptions(op, self ? self->dtype() : defaultFloat());
  const Dims sizes = op.symInts("size");
  const Dims strides = op.symInts("stride");
  op.require(sizes.size() == strides.size(), "{} sizes come with {} strides", sizes.size(), strides.size());
  for (size_t dim = 0; dim < sizes.size(); ++dim)
    op.require((strides[dim] >= 0) | (sizes[dim] == 1) | (product(sizes) == 0), "the stride {} is negative",
               strides[dim]);
  return op.newStrided(sizes, strides, dtype);
}

MetaTensor emptyPermuted(OpCall& op) {
  const DType dtype = applyOptions(op);
  const Dims sizes = op.symInts(0);
  const Ints outermostFirst = op.integers(1);
  const auto rank = static_cast<int64_t>(sizes.size());
  op.require(outermostFirst.size() == sizes.size(), "{} is no order for {} dimensions", outermostFirst, rank);
  InlineVector<bool> isTaken(rank, false);
  Ints innermostFirst;
  for (const int64_t dim : outermostFirst) {
    op.require(dim >= 0 && dim < rank && !isTaken[dim], "{} is no order for {} dimensions", outermostFirst, rank);
    isTaken[dim] = true;
    innermostFirst.insertAt(0, dim);
  }
  return op.newDense(sizes, Strides{denseStrides(sizes, innermostFirst)}, dtype);
}

/// `torch.tensor(...)` in a traced program. No values at all stand for elements that are not known.
MetaTensor literal(OpCall& op) {
  MetaTensor result = newOfSize(op);
  const std::span<const Arg> values = op.arg("values").list();
  if (values.empty()) return result;
  op.require(result.numel() == values.size(), "{} values do not fill the sizes {}", values.size(), result.sizes());
  if (!canHoldElements(result)) return result;
  std::vector<SymScalar> elements;
  for (const Arg& value : values) {
    if (value.kind() == Arg::Kind::Complex) return result;
    elements.push_back(value.scalar());
  }
  setElements(result, elements);
  return result;
}

/// In place, the strides are those of `self`, so choosing any would only record needless layout guards.
MetaTensor tensorToFill(OpCall& op) {
  const MetaTensor& self = op.tensor(0);
  op.setDevice(self.device());
  return op.destination() ? op.newContiguous(self.sizes(), self.dtype()) : op.newLike(self);
}

void fill(OpCall& op) {
  const Arg& value = op.arg(1);
  MetaTensor result = tensorToFill(op);
  if (!value.isTensor()) return op.returns(filledWith(op, std::move(result), value));
  op.require(value.tensor().rank() == 0, "the value must have no dimensions, not {}", value.tensor().rank());
  const auto elements = elementsOf(value.tensor());
  op.returns(elements ? filledWith(std::move(result), elements->front()) : result);
}

}  // namespace

void registerFilledRules(RuleTable& rules) {
  Factory(rules, "SymInt[] size", empty, Fills::Nothing).addWithFormat("empty.memory_format");
  Factory(rules, "SymInt[] size", emptyOut, Fills::Nothing)
      .keyword("MemoryFormat? memory_format=None")
      .addOut("empty.out", kFills);
  Factory(rules, "SymInt[] size", constant<empty, 0>)
      .add("zeros.default")
      .add("_efficientzerotensor.default")
      .addOut("zeros.out", kFills);
  Factory(rules, "SymInt[] size", constant<empty, 1>).add("ones.default").addOut("ones.out", kFills);
  Factory(rules, "SymInt[] size, Scalar fill_value", withFillValue<emptyForFillValue>)
      .add("full.default")
      .addOut("full.out", kFills);
  Factory(rules, "Scalar s", scalarTensor).add("scalar_tensor.default");
  Factory(rules, "SymInt[] size, SymInt[] stride", emptyStrided, Fills::Nothing).add("empty_strided.default");
  Factory(rules, "SymInt[] size, int[] physical_layout", emptyPermuted, Fills::Nothing).add("empty_permuted.default");
  rules.add("metatrace.literal.default",
            "(Scalar[] values, int[] size, *, ScalarType dtype, Device? device=None) -> Tensor", returning(literal));

  Factory(rules, "Tensor self", newLikeSelf, Fills::Nothing).addWithFormat("empty_like.default");
  Factory(rules, "Tensor self", constant<newLikeSelf, 0>).addWithFormat("zeros_like.default");
  Factory(rules, "Tensor self", constant<newLikeSelf, 1>).addWithFormat("ones_like.default");
  Factory(rules, "Tensor self, Scalar fill_value", withFillValue<newLikeSelf>).addWithFormat("full_like.default");

  Factory(rules, "Tensor self, SymInt[] size", newEmpty, Fills::Nothing).add("new_empty.default");
  Factory(rules, "Tensor self, SymInt[] size", constant<newEmpty, 0>).add("new_zeros.default");
  Factory(rules, "Tensor self, SymInt[] size", constant<newEmpty, 1>).add("new_ones.default");
  Factory(rules, "Tensor self, SymInt[] size, Scalar fill_value", withFillValue<newEmpty>).add("new_full.default");
  Factory(rules, "Tensor self, SymInt[] size, SymInt[] stride", emptyStrided, Fills::Nothing)
      .add("new_empty_strided.default");

  rules.add("aten.fill.Scalar", "(Tensor self, Scalar value) -> Tensor", fill).inPlace(kFills).traffic(operandsBut<0>);
  rules.add("aten.fill.Tensor", "(Tensor self, Tensor value) -> Tensor", fill)
      .inPlace()
      .devices(DevicePolicy::Mixed)
      .traffic(operandsBut<0>);
  rules.add("aten.zero.default", "(Tensor self) -> Tensor", returning(constant<tensorToFill, 0>))
      .inPlace(kFills)
      .traffic(operandsBut<0>);
}

}  // namespace metatrace::aten
