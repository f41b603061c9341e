// Finding, reading and writing the elements under a mask. The same unmodified mask always gives the same count.

#include "aten/data_dependent.h"
#include "aten/elementwise.h"
#include "aten/indexing/cuda_memory.h"
#include "aten/indexing/indexing.h"
#include "aten/scratch.h"
#include "broadcast.h"
#include "traffic.h"
#include "unknown_count.h"

namespace metatrace::aten {
namespace {

/// One row of coordinates for each element found. Eager stores them a column at a time.
MetaTensor newCoordinates(OpCall& op, SymInt count, int64_t rank) {
  const Dims sizes{count, rank};
  return op.newDense(sizes, {denseStrides(sizes, Ints{0, 1})}, DType::Int64);
}

void nonzero(OpCall& op) { op.returns(newCoordinates(op, countNonzero(op, op.tensor(0)), op.tensor(0).rank())); }

void nonzeroPerDim(OpCall& op) {
  const MetaTensor& self = op.tensor(0);
  const int64_t rank = std::max<int64_t>(self.rank(), 1);
  const MetaTensor coordinates = newCoordinates(op, countNonzero(op, self), rank);
  for (int64_t dim = 0; dim < rank; ++dim) op.returns(selectIndex(op, coordinates, 1, dim));
}

void nonzeroStatic(OpCall& op) {
  const SymInt count = op.symInt(1);
  const int64_t rank = op.tensor(0).rank();
  const bool isByColumn = (op.device().isCuda() || op.device().isMeta()) && !op.destination();
  op.returns(isByColumn ? newCoordinates(op, count, rank) : op.newContiguous({count, rank}, DType::Int64));
}

/// The sizes that a tensor and its mask broadcast to.
Dims maskedSizes(OpCall& op, const MetaTensor& self, const MetaTensor& mask) {
  op.require(mask.dtype() == DType::Bool, "the mask must be bool, not {}", mask.dtype());
  return broadcastSizes(op, self.sizes(), mask.sizes());
}

/// How many elements the mask selects once it is broadcast to `sizes`.
SymInt countSelected(OpCall& op, const MetaTensor& mask, const Dims& sizes) {
  const size_t added = sizes.size() - mask.sizes().size();
  SymInt count = countNonzero(op, mask);
  for (size_t dim = 0; dim < sizes.size(); ++dim) {
    const SymInt own = dim < added ? 1 : mask.sizes()[dim - added];
    if (!op.proves(own == sizes[dim])) count *= select(own == 1, sizes[dim], 1);
  }
  return count;
}

void maskedSelect(OpCall& op) {
  const MetaTensor& self = op.tensor(0);
  const MetaTensor& mask = op.tensor(1);
  requireSeparateDestination(op, {&self, &mask});
  const Dims sizes = maskedSizes(op, self, mask);
  // Whether out= is resized is decided for the general case, which a multiple of a small count would not stand for.
  const SymInt count = op.destination() ? newBoundedSize(op, product(sizes), "the number of selected elements")
                                        : countSelected(op, mask, sizes);
  op.returns(op.newContiguous({count}, self.dtype()));
}

void maskedSelectBackward(OpCall& op) {
  const MetaTensor& input = op.tensor(1);
  op.returns(op.newLike(expand(op, input, maskedSizes(op, input, op.tensor(2)))));
}

void maskedScatter(OpCall& op) {
  const MetaTensor& self = op.tensor(0);
  requireSameDType(op, self, op.tensor(2));
  op.returns(op.newContiguous(maskedSizes(op, self, op.tensor(1)), self.dtype()));
}

void maskedScatterBackward(OpCall& op) {
  const MetaTensor& grad = op.tensor(0);
  maskedSizes(op, grad, op.tensor(1));
  op.returns(op.newContiguous(op.symInts(2), grad.dtype()));
}

/// The CPU counts the mask's elements as int64.
SymInt maskedSelectScratch(OpCall& op) {
  const Dims sizes = commonSizes(op, {&op.tensor(0), &op.tensor(1)});
  return max(packedBytes(product(sizes), DType::Int64) - denseBytes(op.result()), 0);
}

}  // namespace

void registerMaskRules(RuleTable& rules) {
  rules.add("aten.nonzero.default", "(Tensor self) -> Tensor", nonzero).out().onCuda(cuda::nonzeroMemory);
  rules.add("aten.argwhere.default", "(Tensor self) -> Tensor", nonzero).onCuda(cuda::nonzeroMemory);
  rules.add("aten.nonzero_numpy.default", "(Tensor self) -> Tensor[]", nonzeroPerDim).onCuda(cuda::nonzeroMemory);
  rules.add("aten.where.default", "(Tensor condition) -> Tensor[]", nonzeroPerDim).onCuda(cuda::nonzeroMemory);
  rules.add("aten.nonzero_static.default", "(Tensor self, *, SymInt size, int fill_value=-1) -> Tensor", nonzeroStatic)
      .out()
      .onCuda(cuda::staticNonzeroMemory);
  rules.add("aten.masked_select.default", "(Tensor self, Tensor mask) -> Tensor", maskedSelect)
      .out()
      .traffic(gatheredBytes)
      .scratch(maskedSelectScratch)
      .onCuda(cuda::maskedSelectMemory);
  rules
      .add("aten.masked_select_backward.default", "(Tensor grad, Tensor input, Tensor mask) -> Tensor",
           maskedSelectBackward)
      .scratch(notCounted("the elements that it selects are not modelled"))
      .onCuda(cuda::maskedScatterMemory);
  rules.add("aten.masked_scatter.default", "(Tensor self, Tensor mask, Tensor source) -> Tensor", maskedScatter)
      .inPlace()
      .scratch(contiguousCopies({"source"}))
      .onCuda(cuda::maskedScatterMemory);
  rules
      .add("aten.masked_scatter_backward.default", "(Tensor grad_output, Tensor mask, SymInt[] sizes) -> Tensor",
           maskedScatterBackward)
      .scratch(notCounted("the elements that it selects are not modelled"))
      .onCuda(cuda::maskedScatterBackwardMemory);
}

}  // namespace metatrace::aten
