// `einsum`. Eager gives every operand every axis, then combines them in pairs: by `bmm` where the pair has an axis to
// sum, and by `mul` otherwise. The result keeps the layout of the last step, so this follows the same steps.

#include "aten/matmul/matmul.h"
#include "autocast.h"
#include "broadcast.h"
#include "equation.h"
#include "flops.h"

#include <llvm/ADT/STLExtras.h>

#include <algorithm>

namespace metatrace::aten {
namespace {

constexpr std::string_view kReason = "the order of the result's strides";

DType summedType(DType dtype) { return isIntegerOrBool(dtype) ? DType::Int64 : dtype; }

bool spans(const MetaTensor& tensor, int64_t axis) { return !tensor.size(axis).isSameAs(1); }

/// Whether the only sizes of 1 are those that are provably so.
SymBool hasNoOtherUnits(OpCall& op, const Dims& sizes) {
  SymBool holds = true;
  for (const SymInt size : sizes)
    if (op.env().prove(size == 1) == Truth::Unknown) holds &= size != 1;
  return holds;
}

/// A view with one dimension an axis: the diagonal where a label repeats, and size 1 where one is missing.
MetaTensor align(OpCall& op, const MetaTensor& operand, const Ints& axes, int64_t axisCount) {
  Dims sizes(axisCount, 1);
  Dims strides(axisCount, 1);
  for (int64_t dim = 0; dim < operand.rank(); ++dim) {
    const int64_t axis = axes[dim];
    const bool isRepeated = llvm::is_contained(std::span<const int64_t>(axes).first(dim), axis);
    sizes[axis] = isRepeated ? op.requireEqual(sizes[axis], operand.size(dim), "the sizes of a repeated subscript")
                             : operand.size(dim);
    strides[axis] = operand.stride(dim) + (isRepeated ? strides[axis] : 0);
  }
  return operand.view(std::move(sizes), std::move(strides), operand.offset());
}

MetaTensor withUnitSizes(const MetaTensor& tensor, const Ints& axes) {
  Dims sizes = tensor.sizes();
  for (const int64_t axis : axes) sizes[axis] = 1;
  return tensor.view(std::move(sizes), tensor.strides(), tensor.offset());
}

/// The axes that a `bmm` keeps. Eager counts every axis of size 1 among the columns.
struct KeptAxes {
  Ints batch, rows, columns;
};

KeptAxes groupAxes(OpCall& op, const MetaTensor& a, const MetaTensor& b, const Ints& summed) {
  KeptAxes kept;
  for (int64_t axis = 0; axis < a.rank(); ++axis) {
    if (llvm::is_contained(summed, axis)) continue;
    const SymInt left = a.size(axis);
    const SymInt right = b.size(axis);
    if (op.proves(left == 1))
      kept.columns.push_back(axis);
    else if (op.proves(right == 1))
      kept.rows.push_back(axis);
    else if (op.decideLayout(((left != 1) & (right != 1)) | (left == right), kReason))
      kept.batch.push_back(axis);
    else
      (op.decideLayout(left == 1, kReason) ? kept.columns : kept.rows).push_back(axis);
  }
  return kept;
}

/// Eager exchanges the factors when all columns come before all rows. A size of 1 moves its axis to the columns, so
/// the answer may hang on one, but it matters only where a row and a column that it would reorder are both longer.
bool exchangesFactors(OpCall& op, const MetaTensor& a, const Dims& sizes, const KeptAxes& kept, const Ints& summed) {
  SymBool exchanges = true;
  for (const int64_t row : kept.rows)
    for (int64_t later = row + 1; later < a.rank(); ++later)
      if (!llvm::is_contained(summed, later)) exchanges &= (sizes[row] == 1) | (a.size(later) != 1);
  const bool choice = !kept.rows.empty() && op.env().likely(exchanges);

  SymBool isMoot = true;
  for (const int64_t row : kept.rows)
    for (const int64_t column : kept.columns)
      if (choice || column < row) isMoot &= (sizes[row] == 1) | (sizes[column] == 1);
  op.decideLayout((choice ? exchanges : !exchanges) | isMoot, kReason);
  return choice;
}

MetaTensor batchedProduct(OpCall& op, const MetaTensor& a, const MetaTensor& b, const Ints& summed) {
  requireSameDType(op, a, b);
  Dims sizes = broadcastSizes(op, a.sizes(), b.sizes());
  for (const int64_t axis : summed) sizes[axis] = 1;
  KeptAxes kept = groupAxes(op, a, b, summed);
  if (exchangesFactors(op, a, sizes, kept, summed)) std::swap(kept.rows, kept.columns);

  Ints order = kept.batch;
  order.append(kept.rows);
  order.append(summed);
  order.append(kept.columns);
  std::ranges::reverse(order);
  return op.newDense(sizes, {denseStrides(sizes, order), hasNoOtherUnits(op, sizes)}, a.dtype());
}

/// A row by a column is contiguous but for the stride of a size-1 dimension, which deserves no layout guard.
MetaTensor pointwiseProduct(OpCall& op, const MetaTensor& a, const MetaTensor& b) {
  const bool isOuter =
      a.rank() == 2 && spans(a, 0) != spans(a, 1) && spans(a, 0) != spans(b, 0) && spans(a, 1) != spans(b, 1);
  if (!isOuter) return multiplyElements(op, a, b);
  const Dims sizes = broadcastSizes(op, a.sizes(), b.sizes());
  return op.newDense(sizes, {contiguousStrides(sizes), hasNoOtherUnits(op, sizes)}, promoteTypes(a.dtype(), b.dtype()));
}

/// The aligned operands that are still to be combined. Along a summed axis, each has either the literal size 1 or a
/// size that was decided to be another.
class Contraction {
public:
  Contraction(OpCall& op, const Equation& equation, const TensorList& operands) : op_(op), equation_(equation) {
    // Summing widens integers and `mul` promotes, so in those cases the dtype hangs on the steps too.
    const DType dtype = summedType(operands.front()->dtype());
    const bool hasOneType = llvm::all_of(operands, [&](const MetaTensor* x) { return x->dtype() == dtype; });
    Dims sizes;
    for (size_t i = 0; i < operands.size(); ++i) {
      const MetaTensor aligned = align(op, *operands[i], equation.operandAxes[i], equation.axisCount);
      sizes = broadcastSizes(op, sizes, aligned.sizes());
      Ints units;
      for (int64_t axis = equation.resultRank; axis < equation.axisCount; ++axis) {
        constexpr std::string_view kQuestion = "whether a summed dimension has size 1";
        const SymBool isUnit = aligned.size(axis) == 1;
        if (hasOneType ? op.decideLayout(isUnit, kQuestion) : op.decide(isUnit, kQuestion)) units.push_back(axis);
      }
      pending_.push_back(withUnitSizes(aligned, units));
    }
  }

  /// `path` lists the positions of each pair in turn. If it is empty, they are combined from left to right.
  MetaTensor run(const Ints& path) {
    for (size_t step = 0; pending_.size() > 1; step += 2) {
      const int64_t first = path.empty() ? 0 : std::min(path[step], path[step + 1]);
      const int64_t second = path.empty() ? 1 : std::max(path[step], path[step + 1]);
      op_.require(first >= 0 && first < second && second < std::ssize(pending_), "the path {} is invalid", path);
      const MetaTensor b = take(second);
      const MetaTensor a = take(first);
      MetaTensor combined = combine(a, b);
      pending_.insert(path.empty() ? pending_.begin() : pending_.end(), std::move(combined));
    }
    return withoutSummedAxes(pending_.front());
  }

private:
  MetaTensor take(int64_t position) {
    MetaTensor taken = pending_[position];
    pending_.erase(pending_.begin() + position);
    return taken;
  }

  MetaTensor sumOver(const MetaTensor& tensor, const Ints& axes) {
    if (axes.empty()) return tensor;
    return op_.newContiguous(withUnitSizes(tensor, axes).sizes(), summedType(tensor.dtype()));
  }

  MetaTensor combine(const MetaTensor& a, const MetaTensor& b) {
    Ints onlyA;
    Ints onlyB;
    Ints shared;
    for (int64_t axis = equation_.resultRank; axis < equation_.axisCount; ++axis) {
      if (llvm::any_of(pending_, [&](const MetaTensor& other) { return spans(other, axis); })) continue;
      if (spans(a, axis))
        (spans(b, axis) ? shared : onlyA).push_back(axis);
      else if (spans(b, axis))
        onlyB.push_back(axis);
    }
    const MetaTensor left = sumOver(a, onlyA);
    const MetaTensor right = sumOver(b, onlyB);
    return shared.empty() ? pointwiseProduct(op_, left, right) : batchedProduct(op_, left, right, shared);
  }

  /// Eager drops them with a view, which gives each dimension of size 1 the extent of those after it as its stride.
  MetaTensor withoutSummedAxes(const MetaTensor& tensor) const {
    if (equation_.resultRank == equation_.axisCount) return tensor;
    TensorMeta meta = tensor.meta();
    SymInt extent = meta.strides.back();
    meta.sizes.resize(equation_.resultRank);
    meta.strides.resize(equation_.resultRank);
    for (int64_t dim = equation_.resultRank; dim-- > 0;) {
      if (op_.proves(meta.sizes[dim] == 1)) meta.strides[dim] = extent;
      extent = meta.sizes[dim] * meta.strides[dim];
    }
    meta.hasExactUnitStrides &= hasNoOtherUnits(op_, meta.sizes);
    return tensor.view(std::move(meta));
  }

  OpCall& op_;
  const Equation& equation_;
  std::vector<MetaTensor> pending_;
};

void einsum(OpCall& op) {
  const TensorList operands = op.tensors("tensors");
  op.require(!operands.empty(), "there must be at least one operand");
  const Ints path = op.integers("path");
  const size_t steps = std::max<size_t>(2 * (operands.size() - 1), 1);
  op.require(op.isNone("path") || path.size() == steps, "the path must have {} entries, not {}", steps, path.size());
  const Equation equation = parseEquation(op, op.string("equation"), operands);
  if (operands.size() > 1) return op.returns(Contraction(op, equation, operands).run(path));

  const MetaTensor aligned = align(op, *operands.front(), equation.operandAxes.front(), equation.axisCount);
  if (equation.resultRank == equation.axisCount) return op.returns(aligned);
  const Dims sizes = std::span<const SymInt>(aligned.sizes()).first(equation.resultRank);
  op.returns(op.newContiguous(sizes, summedType(aligned.dtype())));
}

/// Two operands meet in `bmm` if both are longer than 1 along a summed axis.
CastPolicy einsumPolicy(OpCall& op, DeviceType /*device*/) {
  const TensorList operands = op.tensors("tensors");
  const Equation equation = parseEquation(op, op.string("equation"), operands);
  if (operands.size() == 1 || equation.resultRank == equation.axisCount) return CastPolicy::None;
  if (operands.size() > 2) return CastPolicy::Unknown;
  SymBool usesBmm = false;
  for (int64_t a = 0; a < operands[0]->rank(); ++a)
    for (int64_t b = 0; b < operands[1]->rank(); ++b)
      if (const int64_t axis = equation.operandAxes[0][a];
          axis >= equation.resultRank && axis == equation.operandAxes[1][b])
        usesBmm |= (operands[0]->size(a) != 1) & (operands[1]->size(b) != 1);
  return op.decide(usesBmm, "whether autocast meets a matrix product") ? CastPolicy::Lower : CastPolicy::None;
}

SymInt einsumFlops(OpCall& op) {
  const TensorList operands = op.tensors("tensors");
  return contractionFlops(op, parseEquation(op, op.string("equation"), operands), operands, op.integers("path"));
}

}  // namespace

void registerEinsumRules(RuleTable& rules) {
  rules.add("aten.einsum.default", "(str equation, Tensor[] tensors, *, int[]? path=None) -> Tensor", einsum)
      .autocast(CastPolicy::BySteps, CastPolicy::Lower)
      .steps(castingAs(einsumPolicy))
      .cost(einsumFlops);
}

}  // namespace metatrace::aten
