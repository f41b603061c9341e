#include "aten/reduction/cuda_memory.h"

#include "aten/cuda/cub.h"
#include "aten/cuda/sorting.h"
#include "aten/cuda/staging.h"
#include "aten/eager.h"
#include "aten/reduction/reduction.h"

namespace metatrace::aten::cuda {
namespace {

/// Reduces `input` along the parameter `dim`.
void stageAlongDim(OpCall& op, Memory memory, const MetaTensor& input, int64_t partialBytes) {
  stageReduction(op, memory, input, dimsToReduce(op, input).bits(), partialBytes);
}

/// The input's rows along the parameter `dim`.
struct Rows {
  explicit Rows(OpCall& op) {
    const MetaTensor& self = op.tensor(0);
    const int64_t dim = op.wrapDim(op.integer("dim"), self.rank());
    for (int64_t each = 0; each < self.rank(); ++each) (each == dim ? length : count) *= self.size(each);
    if (self.rank() > 0) stride = self.stride(dim);
  }

  SymInt count = 1, length = 1, stride = 1;
};

/// The NaNs are counted, and the last position before them is halved.
void holdMiddleOfNumbers(Memory memory, const MetaTensor& self) {
  const int64_t longBytes = itemSize(DType::Int64);
  const Memory::Block areNan = memory.take(self.numel());
  const Memory::Block count = memory.take(longBytes);
  {
    const Memory::Block widened = memory.take(denseBytes(self, DType::Int64));
    stageRows(memory, 1, self.numel(), longBytes);
  }
  const Memory::Block lastAndHalf[] = {memory.take(longBytes), memory.take(itemSize(defaultFloat()))};
  memory.hold(longBytes);
}

}  // namespace

void sumMemory(OpCall& op, Memory memory) { sumAlong(op, memory, dimsToReduce(op, op.tensor(0)).bits()); }

void sumAlong(OpCall& op, Memory memory, uint64_t dims) {
  const MetaTensor& self = op.tensor(0);
  const SymInt converted = convertedInput(op);
  const DType dtype = op.result().dtype();
  memory.hold(converted);
  // Beyond 32-bit offsets, the pieces' 16-bit results are kept in float32 meanwhile.
  if (isReducedFloating(dtype) && self.numel().isConstant())
    memory.where(denseBytes(self) > int64_t{1} << 31).hold(denseBytes(op.result(), DType::Float32));
  stageReduction(op, memory, converted.isSameAs(0) ? self : op.newLike(self, dtype), dims, accumulatorBytes(dtype));
}

void sumToSizeMemory(OpCall& op, Memory memory) {
  const MetaTensor& self = op.tensor(0);
  const MetaTensor& result = op.result();
  if (result.sharesStorageWith(self)) return;
  uint64_t dims = 0;
  for (int64_t dim = 0; dim < self.rank(); ++dim) {
    const int64_t own = dim - self.rank() + result.rank();
    if (own < 0 || op.decideLayout(result.size(own) != self.size(dim), "whether a dimension is summed"))
      dims |= uint64_t{1} << dim;
  }
  sumAlong(op, memory, dims);
}

void traceMemory(OpCall& op, Memory memory) {
  const MetaTensor& self = op.tensor(0);
  const DType dtype = op.result().dtype();
  if (dtype != self.dtype()) memory.hold(packedBytes(min(self.size(0), self.size(1)), dtype));
}

void hashMemory(OpCall& op, Memory memory) { stageAlongDim(op, memory, op.tensor(0), itemSize(op.result().dtype())); }

void momentsMemory(OpCall& op, Memory memory) {
  const MetaTensor& self = op.tensor(0);
  if (isComplex(self.dtype())) op.unsupported("the moments of its real and imaginary parts are not modelled");
  stageAlongDim(op, memory, self, kMomentsBytes * (self.dtype() == DType::Float64 ? 2 : 1));
}

void truthMemory(OpCall& op, Memory memory) {
  if (!op.arg("dim").isList() || !op.arg("dim").list().empty()) stageAlongDim(op, memory, op.tensor(0), 1);
}

void logsumexpMemory(OpCall& op, Memory memory) {
  const MetaTensor& result = op.result();
  const MetaTensor self = op.newLike(op.tensor(0), result.dtype());
  if (!isInexact(op.tensor(0).dtype())) memory.hold(denseBytes(self));
  memory.hold(denseBytes(result));
  stageAlongDim(op, memory, self, itemSize(self.dtype()));
  {
    // Infinite maxima are masked.
    const Memory::Block magnitudes = memory.take(denseBytes(result));
    memory.borrow(result.numel());
  }
  memory.hold(denseBytes(self));
  memory.result();
  stageAlongDim(op, memory, self, accumulatorBytes(self.dtype()));
}

void cappedNormMemory(OpCall& op, Memory memory) {
  const MetaTensor& self = op.tensor(0);
  const int64_t kept = op.wrapDim(op.integer("dim"), self.rank());
  const DType real = toReal(self.dtype());
  memory.hold(self.size(kept) * accumulatorBytes(real));
  stageReduction(op, memory, self, ~(uint64_t{1} << kept), accumulatorBytes(real));
  // The factors take the place of the norms, unless they have another dtype.
  if (accumulatorBytes(real) != itemSize(self.dtype())) memory.hold(self.size(kept) * itemSize(self.dtype()));
}

void extremeMemory(OpCall& op, Memory memory) {
  const MetaTensor& self = op.tensor(0);
  const int64_t partialBytes = itemSize(self.dtype()) * std::ssize(op.results());
  if (op.results().size() == 1 || !op.isNone("dim")) return stageAlongDim(op, memory, self, partialBytes);
  memory.hold(contiguousCopyBytes(self));
  stageRows(memory, 1, self.numel(), partialBytes);
}

void indexedExtremeMemory(OpCall& op, Memory memory) {
  const MetaTensor& self = op.tensor(0);
  if (!op.isNone("dim")) return stageAlongDim(op, memory, self, kIndexedValueBytes);
  memory.where(!eager::areMergeable(self, 0, self.rank())).hold(denseBytes(self));
  stageRows(memory, 1, self.numel(), kIndexedValueBytes);
}

void wholeExtremeMemory(OpCall& op, Memory memory) {
  const MetaTensor& self = op.tensor(0);
  memory.hold(contiguousCopyBytes(self));
  stageRows(memory, 1, self.numel(), itemSize(self.dtype()));
}

void wholeMedianMemory(OpCall& op, Memory memory) {
  const MetaTensor& self = op.tensor(0);
  {
    const Memory::Block flat = memory.where(!eager::areMergeable(self, 0, self.rank())).take(denseBytes(self));
    memory.hold(denseBytes(self));
    const Memory::Block positions = memory.take(denseBytes(self, DType::Int64));
    sortRows(memory, 1, self.numel(), itemSize(self.dtype()));
  }
  if (op.rule().name.starts_with("aten.nanmedian"))
    holdMiddleOfNumbers(memory, self);
  else
    memory.hold(1);  // Whether the last is NaN.
  memory.result();
}

void sortMemory(OpCall& op, Memory memory) {
  const MetaTensor& self = op.tensor(0);
  const Rows rows(op);
  // Long rows must be dense. Where the results are not laid out so, they are sorted into copies too.
  const Memory copied = memory.where(rows.length > kLongestBlockSort);
  if (!copied.isSkipped()) {
    const SymBool isStrided = rows.stride != 1;
    copied.where(isStrided | !isNonOverlappingAndDense(op.env(), self)).hold(denseBytes(self));
    const Memory results = copied.where(op.result().stride(op.integer("dim")) != 1);
    results.hold(denseBytes(self));
    results.hold(denseBytes(self, DType::Int64));
  }
  sortRows(memory, rows.count, rows.length, itemSize(self.dtype()));
}

void topkMemory(OpCall& op, Memory memory) {
  const MetaTensor& self = op.tensor(0);
  const Rows rows(op);
  memory.hold(contiguousCopyBytes(self));
  selectInRows(memory, rows.count, rows.length, op.symInt("k"), itemSize(self.dtype()), op.flag("sorted"));
}

void runningTotalMemory(OpCall& op, Memory memory) {
  const MetaTensor& self = op.tensor(0);
  const DType dtype = op.result().dtype();
  if (self.rank() == 0) return;
  if (self.dtype() != dtype) memory.hold(denseBytes(self, dtype));
  memory.hold(contiguousCopyBytes(self.dtype() == dtype ? self : op.newLike(self, dtype)));
  // The kernel writes to a contiguous tensor, which is then copied to any other destination.
  memory.hold(contiguousCopyBytes(op.result()));
  const Rows rows(op);
  memory.where((rows.count == 1) & (rows.length > 0)).borrow(scanBytes(rows.length, dtype));
}

void softmaxBackwardMemory(OpCall& op, Memory memory) {
  // The gradient is multiplied by the output before the kernel runs.
  const MetaTensor& output = op.tensor("output");
  const MetaTensor products = elementwise(op, {&op.tensor(0), &output}, op.tensor(0).dtype());
  memory.hold(denseBytes(products));
  memory.hold(contiguousCopyBytes(products));
  memory.hold(contiguousCopyBytes(output));
}

void maskedSoftmaxMemory(OpCall& op, Memory all) {
  const MetaTensor& self = op.tensor(0);
  const MetaTensor& mask = op.tensor("mask");
  if (self.rank() == 0) return;
  // The fused kernel takes short last rows and a contiguous mask. Otherwise its result goes unused, and a masked copy
  // has the plain softmax.
  const int64_t dim = op.wrapDim(op.optionalInteger("dim").value_or(-1), self.rank());
  SymBool isFused = SymBool(dim == self.rank() - 1) & isContiguous(mask) &
                    (self.size(dim) * std::max<int64_t>(itemSize(self.dtype()), 4) <= 4096);
  if (op.optionalInteger("mask_type") == 0) isFused &= mask.numel() == self.numel();
  const Memory memory = all.where(!isFused);
  for (int i = 0; i < 2; ++i) memory.hold(denseBytes(self));
  memory.result();
}

void histogramMemory(OpCall& op, Memory memory) {
  const MetaTensor& self = op.tensor(0);
  const Memory bounded = memory.where((op.symFloat("min") == op.symFloat("max")) & (self.numel() > 0));
  for (int i = 0; i < 2; ++i) bounded.hold(itemSize(self.dtype()));
  bounded.hold(contiguousCopyBytes(self));
  stageRows(bounded, 1, self.numel(), 2 * itemSize(self.dtype()));
}

void distanceLossMemory(OpCall& op, Memory memory) {
  if (!reducesLoss(op)) return;
  const SymInt count = product(commonSizes(op, {&op.tensor(0), &op.tensor(1)}));
  memory.hold(packedBytes(count, op.result().dtype()));
  stageRows(memory, 1, count, accumulatorBytes(op.result().dtype()));
}

void probabilityLossMemory(OpCall& op, Memory memory) {
  if (!reducesLoss(op)) return;
  memory.hold(itemSize(op.result().dtype()));
  stageRows(memory, 1, op.tensor(0).numel(), accumulatorBytes(op.result().dtype()));
}

void classLossMemory(OpCall& op, Memory memory) {
  const MetaTensor& self = op.tensor("self");
  const bool isImage = self.rank() == 4;
  if (!isImage) memory.result(0);
  if (op.results().size() == 1) memory.hold(itemSize(self.dtype()));
  memory.result(1);
  if (isImage) memory.result(0);
  if (!isImage) return holdCopies(op, memory, std::array<ArgKey, 3>{"self", "target", "weight"});
  if (reducesLoss(op)) return holdCopies(op, memory, std::array<ArgKey, 3>{"self", "weight", "target"});
  holdCopies(op, memory, std::array<ArgKey, 1>{"weight"});
}

void classLossBackwardMemory(OpCall& op, Memory memory) {
  const bool isImage = op.tensor("self").rank() == 4;
  holdCopies(op, memory.where(!isImage || reducesLoss(op)), std::array<ArgKey, 1>{"target"});
  holdCopies(op, memory.where(!isImage), std::array<ArgKey, 1>{"self"});
  holdCopies(op, memory, std::array<ArgKey, 1>{"weight"});
}

}  // namespace metatrace::aten::cuda
