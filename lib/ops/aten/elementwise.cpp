#include "aten/elementwise.h"

#include "aten/releases.h"
#include "broadcast.h"

namespace metatrace::aten {
namespace {

void promoteInto(std::optional<DType>& total, DType dtype) { total = total ? promoteTypes(*total, dtype) : dtype; }

std::optional<DType> combine(std::optional<DType> stronger, std::optional<DType> weaker) {
  if (!stronger || !weaker) return stronger ? stronger : weaker;
  if (isComplex(*stronger)) return stronger;
  if (isComplex(*weaker) && *stronger == DType::BFloat16 && isTorchSince({2, 14})) return DType::BComplex32;
  if (isComplex(*weaker)) return isFloating(*stronger) ? toComplex(*stronger) : *weaker;
  if (isFloating(*stronger)) return stronger;
  return *stronger == DType::Bool || isFloating(*weaker) ? promoteTypes(*stronger, *weaker) : *stronger;
}

/// Eager resolves such a tensor to a copy before a kernel sees it.
bool isLazy(const MetaTensor& tensor) { return tensor.isConj() || tensor.isNeg(); }

}  // namespace

void ResultType::addNumber(DType dtype) {
  promoteInto(number_, isComplex(dtype) ? toComplex(defaultFloat()) : isFloating(dtype) ? defaultFloat() : dtype);
}

ResultType& ResultType::add(const MetaTensor& tensor) {
  if (tensor.meta().isWrappedNumber)
    addNumber(tensor.dtype());
  else
    promoteInto(tensor.rank() > 0 ? dimensioned_ : zeroDim_, tensor.dtype());
  return *this;
}

ResultType& ResultType::add(const Arg& operand) {
  if (operand.isNumber()) addNumber(operand.elementType());
  return operand.isTensor() ? add(operand.tensor()) : *this;
}

DType ResultType::get() const { return combine(dimensioned_, combine(zeroDim_, number_)).value_or(defaultFloat()); }

DType resultType(const TensorList& operands) {
  ResultType type;
  for (const MetaTensor* operand : operands) type.add(*operand);
  return type.get();
}

Dims commonSizes(OpCall& op, const TensorList& operands) {
  Dims sizes = operands.front()->sizes();
  for (size_t i = 1; i < operands.size(); ++i) sizes = broadcastSizes(op, sizes, operands[i]->sizes());
  return sizes;
}

MetaTensor elementwise(OpCall& op, const TensorList& operands, DType dtype, std::optional<DType> computeType) {
  const Dims sizes = commonSizes(op, operands);
  // The in-place form keeps the strides that it has, so choosing others would only record needless layout guards.
  if (op.rule().form == Rule::Form::InPlace) return op.newContiguous(sizes, dtype);

  const bool convertsFirst = computeType && op.device().isCpu();
  TensorList seen = operands;
  for (const MetaTensor*& operand : seen)
    if (!operand->hasCanonicalStrides() && (isLazy(*operand) || (convertsFirst && operand->dtype() != *computeType)))
      operand = &op.keep(op.newLike(*operand));
  return op.newDense(sizes, elementwiseStrides(op.env(), sizes, seen), dtype);
}

}  // namespace metatrace::aten
