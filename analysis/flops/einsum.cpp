#include "flops/counter.h"

#include <llvm/ADT/STLExtras.h>

namespace metatrace::analysis {
namespace {

/// The sizes other than 1, by label. The dimensions under an ellipsis are -1, -2, ... from the right.
using Axes = std::map<int, SymInt>;

Axes axesOf(llvm::StringRef labels, const MetaTensor& tensor) {
  const auto [before, after] = labels.split("...");
  const int64_t afterStart = tensor.rank() - std::ssize(after);
  Axes axes;
  for (int64_t dim = 0; dim < tensor.rank(); ++dim) {
    const int64_t label = dim < std::ssize(before) ? before[dim]
                          : dim >= afterStart      ? after[dim - afterStart]
                                                   : dim - afterStart;
    if (!tensor.size(dim).isSameAs(1)) axes[static_cast<int>(label)] = tensor.size(dim);
  }
  return axes;
}

}  // namespace

/// Operands are combined in pairs. A pair with a label to sum over in both is a batched matrix product.
SymInt einsumFlops(const Call& call, const Arg& tensors) {
  std::string equation(call.arg("equation").string());
  std::erase(equation, ' ');
  auto [operands, output] = llvm::StringRef(equation).split("->");
  const bool isImplicit = operands.size() == equation.size();
  auto isKept = [&, all = operands, output = output](int label) {
    if (label < 0) return isImplicit || output.contains("...");
    return isImplicit ? all.count(static_cast<char>(label)) == 1 : output.contains(static_cast<char>(label));
  };
  std::vector<Axes> pending;
  for (const MetaTensor* tensor : call.tensors(tensors)) {
    pending.push_back(axesOf(operands.split(',').first, *tensor));
    operands = operands.split(',').second;
  }

  const Arg& path = call.arg("path");
  SymInt total = 0;
  for (size_t step = 0; pending.size() > 1; step += 2) {
    const int64_t i = path.isNone() ? 0 : call.integer(path.list()[step]);
    const int64_t j = path.isNone() ? 1 : call.integer(path.list()[step + 1]);
    const Axes a = pending[i];
    const Axes b = pending[j];
    pending.erase(pending.begin() + std::max(i, j));
    pending.erase(pending.begin() + std::min(i, j));
    Axes all = a;
    all.insert(b.begin(), b.end());
    Axes kept;
    SymInt work = 2;
    bool contracts = false;
    for (const auto& [label, size] : all) {
      auto hasIt = [label = label](const Axes& axes) { return axes.contains(label); };
      const bool stays = isKept(label) || llvm::any_of(pending, hasIt);
      if (stays) kept[label] = size;
      if (stays || (hasIt(a) && hasIt(b))) work *= size;
      contracts |= !stays && hasIt(a) && hasIt(b);
    }
    if (contracts) total += work;
    pending.insert(path.isNone() ? pending.begin() : pending.end(), kept);
  }
  return total;
}

}  // namespace metatrace::analysis
