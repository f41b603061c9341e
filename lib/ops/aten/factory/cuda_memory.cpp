#include "aten/factory/cuda_memory.h"

#include "aten/cuda/cub.h"
#include "aten/cuda/sorting.h"
#include "aten/cuda/staging.h"

namespace metatrace::aten::cuda {
namespace {

/// Asserts that the probabilities are finite and not negative, and that no row adds up to 0.
void checkDistributions(OpCall& op, Memory memory, const MetaTensor& self, SymInt rows) {
  const int64_t itemBytes = itemSize(self.dtype());
  for (int bound = 0; bound < 2; ++bound) memory.hold(itemBytes);
  {
    const Memory::Block copy = memory.take(contiguousCopyBytes(self));
    stageRows(memory, 1, self.numel(), 2 * itemBytes);
  }
  {
    const Memory::Block comparisons[] = {memory.take(1), memory.take(1)};
    memory.hold(1);
  }
  {
    const Memory::Block sums = memory.take(rows * itemBytes);
    stageReduction(op, memory, self, uint64_t{1} << (self.rank() - 1), accumulatorBytes(self.dtype()));
    const Memory::Block areZero = memory.where(self.rank() == 2).take(rows);
    memory.hold(1);
  }
  memory.borrow(1);
}

}  // namespace

void permutationMemory(OpCall& op, Memory all) {
  const SymInt count = op.result().numel();
  const Memory memory = all.where(count > 0);
  const int64_t itemBytes = itemSize(op.result().dtype());
  memory.borrow(itemBytes);
  memory.hold(count * itemBytes);
  // It sorts by random keys, which are long enough that nine times in ten no two are equal.
  const SymInt passes = radixPasses(count + count * floorDiv(min(count, 1 << 30) * 4746, 1000));
  for (const int64_t keyBytes : {4, 8}) {
    const Memory sorted = memory.where(keyBytes == 4 ? passes <= 4 : passes > 4);
    for (int i = 0; i < 2; ++i) sorted.hold(count * keyBytes);
    sorted.borrow(radixSortBytes(count, keyBytes, itemBytes, passes));
  }
}

void probabilitiesMemory(OpCall& op, Memory memory) {
  const MetaTensor& probabilities = op.tensor("p");
  const DType dtype = op.tensor(0).dtype() == DType::Float64 ? DType::Float64 : DType::Float32;
  if (probabilities.dtype() != dtype || !probabilities.device().isCuda()) memory.hold(denseBytes(probabilities, dtype));
}

void normalMemory(OpCall& op, Memory memory) {
  const MetaTensor* deviations = op.arg("std").isTensor() ? &op.tensor("std") : nullptr;
  // The least deviation is compared with 0, before the result is allocated and again after.
  auto check = [&] {
    if (!deviations) return;
    const Memory some = memory.where(deviations->numel() > 0);
    const int64_t itemBytes = itemSize(deviations->dtype());
    const Memory::Block least = some.take(itemBytes);
    {
      const Memory::Block copy = some.take(contiguousCopyBytes(*deviations));
      stageRows(some, 1, deviations->numel(), itemBytes);
    }
    some.borrow(1);
  };
  check();
  memory.result();
  check();
  // A mean or a deviation that is a number is spread over a tensor.
  if (!deviations)
    memory.hold(denseBytes(op.result()));
  else if (!op.arg("mean").isTensor())
    memory.hold(itemSize(op.result().dtype()));
}

void multinomialMemory(OpCall& op, Memory memory) {
  const MetaTensor& self = op.tensor(0);
  const SymInt rows = self.rank() == 2 ? self.size(0) : 1;
  const SymInt samples = op.symInt("num_samples");
  const SymBool drawsAgain = SymBool(op.flag("replacement")) & (samples > 1);
  const DType dtype = isReducedFloating(self.dtype()) ? DType::Float32 : self.dtype();
  // The normalised probabilities and their running totals.
  for (int i = 0; i < 2; ++i) memory.where(drawsAgain).hold(denseBytes(self, dtype));
  memory.where(drawsAgain & (rows == 1)).borrow(scanBytes(self.size(-1), dtype));

  // Otherwise it takes the largest quotients of the probabilities and exponential noise.
  const Memory raced = memory.where(!drawsAgain);
  checkDistributions(op, raced, self, rows);
  raced.hold(denseBytes(self, dtype));
  stageRows(raced.where(samples == 1), rows, self.size(-1), kIndexedValueBytes);
  const Memory several = raced.where(samples > 1);
  several.hold(packedBytes(rows * samples, dtype));
  several.hold(contiguousCopyBytes(op.newLike(self, dtype)));
  selectInRows(several, rows, self.size(-1), samples, itemSize(dtype), true);
}

AllocationFunction windowMemory(int count) {
  return [count](OpCall& op, Memory memory) {
    const MetaTensor& window = op.result();
    for (int i = 0; i < count; ++i) memory.where(window.numel() > 1).hold(window.storage()->nbytes());
    memory.result();
  };
}

}  // namespace metatrace::aten::cuda
