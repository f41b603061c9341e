#pragma once

// The FLOP counts that several families of operators share. Only products that are summed count, and a multiplication
// with its addition is two operations.

#include "equation.h"

namespace metatrace {

/// How many vectors lie along the last dimension.
inline SymInt rowCount(const MetaTensor& tensor) {
  return product(std::span<const SymInt>(tensor.sizes()).first(std::max<int64_t>(tensor.rank() - 1, 0)));
}

/// The product of the sizes from that dimension on.
inline SymInt countFrom(const MetaTensor& tensor, int64_t dim) {
  return product(std::span<const SymInt>(tensor.sizes()).subspan(std::min(dim, tensor.rank())));
}

/// Each element of the result is a sum along the last dimension of the operand at that position.
template <size_t kFactor>
SymInt productFlops(OpCall& op) {
  return 2 * op.result().numel() * op.tensor(kFactor).size(-1);
}

/// Each element of the operand at that position meets one row of the matrices that follow it.
template <size_t kFactor>
SymInt factorFlops(OpCall& op) {
  return 2 * op.tensor(kFactor).numel() * op.tensor(kFactor + 1).size(-1);
}

/// Each element of the result meets one filter of the weight at that position.
template <size_t kWeight>
SymInt filterFlops(OpCall& op) {
  return 2 * op.result().numel() * countFrom(op.tensor(kWeight), 1);
}

/// The operands are combined in pairs: those at the positions that `path` lists in turn, or from left to right if it is
/// empty. A pair counts if it sums over an axis that both have, even one of size 1.
SymInt contractionFlops(OpCall& op, const Equation& equation, const TensorList& operands, const Ints& path = {});

}  // namespace metatrace
