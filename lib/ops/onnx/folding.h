#pragma once

// Following the elements of small tensors through operators, so that arithmetic on shapes gives formulas.

#include "onnx/values.h"

#include <llvm/ADT/STLFunctionalExtras.h>

namespace metatrace::onnx {

/// As a tensor of that dtype would hold it. Absent where no formula follows the conversion. A formula that goes into a
/// 32-bit integer gets a guard that it fits.
std::optional<SymScalar> convertElement(OpCall& op, const SymScalar& value, DType dtype);

/// The runtime computes integer powers, sums and products in doubles, so a number that those cannot hold is not known.
inline std::optional<SymScalar> unlessRounded(SymInt value) {
  return (abs(value) > int64_t{1} << 53).isTrue() ? std::nullopt : std::optional<SymScalar>(value);
}

/// Gives `result` the elements that `compute` makes of its position, unless it is large or one of them is absent.
void fillElements(OpCall& op, const MetaTensor& result,
                  llvm::function_ref<std::optional<SymScalar>(const Ints& position)> compute);

/// The element at a position of a result to which the tensor is broadcast. Throws Unsupported if it is not known.
const SymScalar& elementAt(const MetaTensor& tensor, const Ints& position);

/// For a result whose elements are picked from one operand. `from` turns a position into the operand's.
void pickElements(OpCall& op, const MetaTensor& source, const MetaTensor& result,
                  llvm::function_ref<void(Ints& position)> from);

}  // namespace metatrace::onnx
