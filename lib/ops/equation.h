#pragma once

#include "metatrace/ops/op_call.h"

namespace metatrace {

/// An `einsum` equation, resolved against its operands' ranks. Each label, and each dimension under an ellipsis, is
/// an axis. The result's axes come first, and those that are summed follow.
struct Equation {
  /// For each operand, the axis of each of its dimensions.
  std::vector<Ints> operandAxes;
  int64_t resultRank = 0;
  int64_t axisCount = 0;
};

/// Refuses an equation that is malformed, or does not suit the operands' number and ranks.
Equation parseEquation(OpCall& op, std::string_view text, const TensorList& operands);

}  // namespace metatrace
