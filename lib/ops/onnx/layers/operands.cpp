#include "onnx/layers/attention.h"

namespace metatrace::onnx {

const MetaTensor* operandNamed(OpCall& op, std::string_view name) {
  const std::optional<size_t> position = op.rule().schema.find(name);
  return position ? op.optionalTensor(*position) : nullptr;
}

const MetaTensor& operandOfRank(OpCall& op, std::string_view name, int64_t rank) {
  const MetaTensor* operand = operandNamed(op, name);
  if (!operand) op.fail("{} is missing", name);
  requireRank(op, *operand, rank, name);
  return *operand;
}

void requireOperandSizes(OpCall& op, std::string_view name, const Dims& sizes) {
  const MetaTensor* operand = operandNamed(op, name);
  if (!operand) return;
  requireRank(op, *operand, static_cast<int64_t>(sizes.size()), name);
  for (size_t i = 0; i < sizes.size(); ++i)
    op.require(operand->sizes()[i] == sizes[i], "{} must have the sizes {}, not {}", name, sizes, operand->sizes());
}

void requireOperandCount(OpCall& op, std::string_view name, SymInt count) {
  if (const MetaTensor* operand = operandNamed(op, name))
    op.require(operand->numel() == count, "{} must have {} elements, not {}", name, count, operand->numel());
}

void requireOperandWithin(OpCall& op, std::string_view name, SymInt least, SymInt greatest) {
  const MetaTensor* operand = operandNamed(op, name);
  const std::optional<ElementBounds> bounds = operand ? boundsOf(*operand) : std::nullopt;
  if (!bounds) return;
  const SymBool isEmpty = hasNoElement(operand->sizes());
  op.require(unless(op, isEmpty, bounds->least >= least), "{} holds {}, below {}", name, bounds->least, least);
  op.require(unless(op, isEmpty, bounds->greatest <= greatest), "{} holds {}, above {}", name, bounds->greatest,
             greatest);
}

void requireBothOrNeither(OpCall& op, std::string_view first, std::string_view second) {
  if (!operandNamed(op, first) != !operandNamed(op, second)) op.fail("{} and {} must be given together", first, second);
}

int64_t positiveAttribute(OpCall& op, std::string_view name) {
  const std::optional<size_t> position = op.rule().schema.find(name);
  const int64_t value = position ? op.optionalInteger(*position).value_or(0) : 0;
  if (value <= 0) op.fail("{} must be positive, not {}", name, value);
  return value;
}

SymInt sizePerHead(OpCall& op, SymInt width, SymInt heads) {
  op.require(mod(width, heads) == 0, "a width of {} does not divide into {} heads", width, heads);
  return floorDiv(width, heads);
}

SymInt pastCacheLength(OpCall& op, SymInt batch, SymInt heads, SymInt keySize, SymInt valueSize) {
  requireBothOrNeither(op, "past_key", "past_value");
  if (op.isNone("past_key")) return 0;
  const SymInt length = operandOfRank(op, "past_key", 4).size(2);
  requireOperandSizes(op, "past_key", {batch, heads, length, keySize});
  requireOperandSizes(op, "past_value", {batch, heads, length, valueSize});
  return length;
}

const MetaTensor& rotaryTable(OpCall& op) {
  const MetaTensor& cosines = operandOfRank(op, "cos_cache", 2);
  requireOperandSizes(op, "sin_cache", cosines.sizes());
  return cosines;
}

}  // namespace metatrace::onnx
