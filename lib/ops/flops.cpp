#include "flops.h"

#include <llvm/ADT/STLExtras.h>

namespace metatrace {
namespace {

/// An operand's size along each axis that it has.
using AxisSizes = std::vector<std::optional<SymInt>>;

/// The two are equal, or one is 1.
SymInt broadcastOf(OpCall& op, SymInt a, SymInt b) { return op.proves((a == b) | (b == 1)) ? a : select(a == 1, b, a); }

}  // namespace

SymInt contractionFlops(OpCall& op, const Equation& equation, const TensorList& operands, const Ints& path) {
  std::vector<AxisSizes> pending;
  for (size_t i = 0; i < operands.size(); ++i) {
    AxisSizes& sizes = pending.emplace_back(equation.axisCount);
    for (int64_t dim = 0; dim < operands[i]->rank(); ++dim)
      sizes[equation.operandAxes[i][dim]] = operands[i]->size(dim);
  }

  SymInt total = 0;
  for (size_t step = 0; pending.size() > 1; step += 2) {
    const int64_t first = path.empty() ? 0 : std::min(path[step], path[step + 1]);
    const int64_t second = path.empty() ? 1 : std::max(path[step], path[step + 1]);
    const AxisSizes a = pending[first];
    const AxisSizes b = pending[second];
    pending.erase(pending.begin() + second);
    pending.erase(pending.begin() + first);

    AxisSizes combined(equation.axisCount);
    SymInt flops = 2;
    bool sums = false;
    for (int64_t axis = 0; axis < equation.axisCount; ++axis) {
      const bool isShared = a[axis] && b[axis];
      auto hasAxis = [axis](const AxisSizes& other) { return other[axis].has_value(); };
      if (axis < equation.resultRank || llvm::any_of(pending, hasAxis)) {
        combined[axis] = isShared ? broadcastOf(op, *a[axis], *b[axis]) : a[axis] ? a[axis] : b[axis];
        flops *= combined[axis].value_or(1);
      } else if (isShared) {
        flops *= min(*a[axis], *b[axis]);  // Against a size of 1, the other operand is summed first.
        sums = true;
      }
    }
    if (sums) total += flops;
    pending.insert(path.empty() ? pending.begin() : pending.end(), std::move(combined));
  }
  return total;
}

}  // namespace metatrace
