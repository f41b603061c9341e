#include "aten/pointwise/law.h"

#include "aten/elementwise.h"
#include "aten/overlap.h"
#include "aten/scratch.h"
#include "broadcast.h"

namespace metatrace::aten {

void requireOneDevice(OpCall& op, const TensorList& operands) {
  const Device device = op.device();
  if (device.isCpu()) return;
  for (const MetaTensor* operand : operands) {
    const Device own = operand->device();
    const bool isThere = own.type == device.type && (own.index == device.index || own.index < 0 || device.index < 0);
    op.require(isThere || (own.isCpu() && operand->rank() == 0), "the operands are on both {} and {}", device, own);
  }
}

DType requireOneDType(OpCall& op, const TensorList& operands) {
  const DType dtype = operands.front()->dtype();
  for (const MetaTensor* operand : operands)
    op.require(operand->dtype() == dtype, "dtypes differ: {} and {}", dtype, operand->dtype());
  return dtype;
}

MetaTensor iterate(OpCall& op, const TensorList& operands, DType dtype, std::optional<DType> computeType) {
  requireOneDevice(op, operands);
  MetaTensor result = elementwise(op, operands, dtype, computeType);
  if (const MetaTensor* written = op.destination(); written && !written->isConj() && !written->isNeg())
    for (const MetaTensor* operand : operands)
      if (!operand->isConj() && !operand->isNeg()) requireNoPartialOverlap(op, *written, *operand);
  if (op.rule().form != Rule::Form::Out) return result;
  // A destination that is written directly must be writable before it is resized.
  if (const MetaTensor& out = *op.destination(); !out.isConj() && !out.isNeg())
    op.writeInPlace(out, out, op.rule().writing);
  return result;
}

MetaTensor iterateIntoLike(OpCall& op, const MetaTensor& like, const TensorList& operands) {
  SymBool fits = true;
  for (const MetaTensor* operand : operands) fits &= broadcastsTo(operand->sizes(), like.sizes());
  if (op.destination() || !op.decide(fits, "whether the result is resized")) return iterate(op, operands, like.dtype());
  requireOneDevice(op, operands);
  return op.newLike(like);
}

MetaTensor pointwise(OpCall& op, const Law& law, std::span<const Arg> operands) {
  ResultType common;
  TensorList tensors;
  bool areCanonical = true;
  for (const Arg& operand : operands) {
    common.add(operand);
    if (!operand.isTensor()) continue;
    tensors.push_back(&operand.tensor());
    areCanonical &= operand.tensor().hasCanonicalStrides();
  }
  DType dtype = common.get();
  if (law.yields == Yields::Inexact && isIntegerOrBool(dtype)) dtype = defaultFloat();
  requireKind(op, dtype, law.kinds);
  if (law.check) law.check(op, dtype);

  // A number orders no dimensions, but it keeps eager off the path that copies an operand's strides.
  if (tensors.empty() || (!areCanonical && tensors.size() < operands.size()))
    tensors.push_back(&op.keep(op.newContiguous({}, dtype)));
  MetaTensor result = iterate(op, tensors, law.yields == Yields::Bool ? DType::Bool : dtype, dtype);
  if (law.fold) foldElements(op, law.fold, operands, dtype, result);
  if (law.realFold) foldElements(op, law.realFold, operands, dtype, result);
  if (law.follow) law.follow(op, operands, result);
  return result;
}

RuleFunction ruleOf(const Law& law, const Ints& positions) {
  return [law, positions](OpCall& op) {
    InlineVector<Arg, 3> operands;
    for (const int64_t position : positions) operands.push_back(op.arg(position));
    op.returns(pointwise(op, law, operands));
  };
}

std::string ruleName(std::string_view name, std::string_view overload) {
  return std::string("aten.").append(name).append(".").append(overload);
}

void addTensorAndScalarForms(RuleTable& rules, std::string_view name, const Law& law) {
  rules.add(ruleName(name, "Tensor"), kOfTensors, binaryRule(law))
      .inPlace(kCasts)
      .out("Tensor_out", kCasts)
      .scratch(promotedOperands);
  rules.add(ruleName(name, "Scalar"), kOfTensorAndScalar, binaryRule(law))
      .inPlace(kCasts)
      .out("Scalar_out", kCasts)
      .scratch(promotedOperands);
}

}  // namespace metatrace::aten
