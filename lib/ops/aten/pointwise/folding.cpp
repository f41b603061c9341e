#include "aten/pointwise/folding.h"

#include "aten/views.h"
#include "metatrace/tensor/contents.h"

#include <llvm/ADT/STLExtras.h>

namespace metatrace::aten {
namespace {

bool mayBeKnown(const Arg& operand) { return !operand.isTensor() || operand.tensor().storage()->contents(); }

std::optional<std::vector<SymScalar>> broadcastElements(OpCall& op, const Arg& operand, const MetaTensor& result) {
  if (!operand.isTensor()) return std::vector<SymScalar>(result.numel().inlineValue(), operand.scalar());
  if (!canHoldElements(operand.tensor())) return std::nullopt;
  return elementsOf(expand(op, operand.tensor(), result.sizes()));
}

/// False if the element does not survive the conversion to what the operator computes in.
bool take(Elements& input, const SymScalar& element) {
  const SymInt value = asInt(element);
  input.values.push_back(value);
  return input.dtype != DType::Int32 || input.op.proves((value >= INT32_MIN) & (value <= INT32_MAX));
}

bool take(Reals& input, const SymScalar& element) {
  input.values.push_back(input.rounded(asFloat(element)));
  return true;
}

/// Empty if an element is unknown. Throws ShapeError if one leaves 64 bits, at the example sizes at least.
template <class Input>
std::vector<SymScalar> compute(OpCall& op, Folded (*fold)(const Input&), std::span<const Arg> operands, DType dtype,
                               const MetaTensor& result) {
  std::vector<Input> inputs(result.numel().inlineValue(), Input{op, dtype});
  for (const Arg& operand : operands) {
    const auto elements = broadcastElements(op, operand, result);
    if (!elements) return {};
    for (size_t i = 0; i < inputs.size(); ++i)
      if (!take(inputs[i], (*elements)[i])) return {};
  }
  std::vector<SymScalar> outputs;
  for (const Input& input : inputs) {
    const Folded output = fold(input);
    if (!output) return {};
    if (const auto* integer = std::get_if<SymInt>(&*output)) op.env().example(*integer);  // May overflow.
    outputs.push_back(*output);
  }
  return outputs;
}

template <class Input>
void record(OpCall& op, Folded (*fold)(const Input&), std::span<const Arg> operands, DType dtype,
            const MetaTensor& result) {
  if (!canHoldElements(result) || result.numel().isSameAs(0) || !llvm::all_of(operands, mayBeKnown)) return;
  try {
    const std::vector<SymScalar> elements = compute(op, fold, operands, dtype, result);
    if (!elements.empty()) setElements(result, elements);
  } catch (const ShapeError&) {
    return;  // Eager wraps around, so the call is legal and its elements are unknown.
  }
}

}  // namespace

void foldElements(OpCall& op, Fold fold, std::span<const Arg> operands, DType dtype, const MetaTensor& result) {
  if (dtype == DType::Int64 || dtype == DType::Int32 || dtype == DType::Bool) record(op, fold, operands, dtype, result);
}

void foldElements(OpCall& op, RealFold fold, std::span<const Arg> operands, DType dtype, const MetaTensor& result) {
  if (dtype == DType::Float32 || dtype == DType::Float64) record(op, fold, operands, dtype, result);
}

}  // namespace metatrace::aten
