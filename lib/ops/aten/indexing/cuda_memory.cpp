#include "aten/indexing/cuda_memory.h"

#include "aten/cuda/cub.h"
#include "aten/cuda/sorting.h"
#include "aten/cuda/staging.h"
#include "aten/eager.h"
#include "aten/elementwise.h"
#include "aten/indexing/indexing.h"
#include "broadcast.h"

#include <llvm/ADT/STLExtras.h>

#include <algorithm>
#include <cmath>

namespace metatrace::aten::cuda {
namespace {

constexpr int64_t kLongBytes = 8;

/// Adds up the gradients of sorted indices. Each run of equal ones is cut into parts of 10, which are summed first.
void sumSortedRows(Memory memory, SymInt count, int64_t indexBytes, const MetaTensor& table, bool mayBeAtomic) {
  const SymInt width = table.size(1);
  const int64_t sumBytes = accumulatorBytes(table.dtype());
  memory.hold(count * indexBytes);
  memory.hold(kLongBytes);
  {
    const Memory::Block distinct = memory.take(count * indexBytes);
    memory.borrow(uniqueByKeyBytes(count, indexBytes));
  }
  const SymInt runs = min(count, table.size(0));
  for (int i = 0; i < 2; ++i) memory.hold(runs * indexBytes);
  memory.borrow(scanBytes(runs, indexBytes));
  memory.hold(kLongBytes);
  const SymInt parts = floorDiv(count, 10) + runs;
  memory.hold(parts * indexBytes);

  // Where the runs are too few to fill the GPU, the parts are added straight to the table, in float32.
  const SymInt threads = roundUp(width, 32);
  const SymInt blocks = ceilDiv(runs * threads, max(min(threads, 1024), 1));
  const SymBool isAtomic = SymBool(mayBeAtomic) & (blocks < 4 * gpu().multiprocessors) & (parts > 4 * blocks);
  memory.where(isAtomic).hold(parts * indexBytes);
  memory.where(isAtomic & SymBool(isReducedFloating(table.dtype()))).hold(table.numel() * sumBytes);
  memory.where(!isAtomic).hold(parts * width * sumBytes);
}

void sumRowsByIndex(OpCall& op, Memory sorted, bool mayBeAtomic) {
  if (sorted.isSkipped()) return sorted.result();
  const MetaTensor& indices = op.tensor("indices");
  const SymInt count = indices.numel();
  const int64_t indexBytes = itemSize(indices.dtype());
  holdSortedIndices(sorted, count, indexBytes, op.symInt("num_weights"));
  if (op.flag("scale_grad_by_freq")) {
    sorted.hold(count * indexBytes);
    for (int scan = 0; scan < 2; ++scan) sorted.borrow(scanByKeyBytes(count));
  }
  sorted.result();
  sumSortedRows(sorted, count, indexBytes, op.result(), mayBeAtomic);
}

/// `allocate` makes the coordinates, once the elements of `flags` have been counted.
void findNonzeros(Memory memory, const MetaTensor& flags, llvm::function_ref<void()> allocate) {
  const Memory some = memory.where(flags.numel() > 0);
  const Memory::Block copy = some.take(contiguousCopyBytes(flags));
  const Memory::Block count = some.take(4);
  some.borrow(flagCountBytes(flags.numel()));
  allocate();
  if (flags.rank() > 0) some.borrow(flagSelectionBytes(flags.numel()));
}

/// The integer indices of a call, broadcast to one shape. A mask has become one for each of its dimensions.
struct Indices {
  std::vector<MetaTensor> each;
  std::vector<bool> isOnHost;
  SymInt count = 1;
};

/// Moves the indices to the GPU, and turns masks into coordinates. `selected` is the number of elements that are read
/// or written, if that is known. Accumulation computes with the host's indices where they are.
Indices holdIndices(OpCall& op, Memory memory, std::optional<SymInt> selected, bool accumulates = false) {
  const TensorList given = op.tensors("indices");
  const MetaTensor& self = op.tensor(0);
  SymInt slice = 1;
  int64_t dim = 0;
  for (const MetaTensor* index : given) {
    if (!index) slice *= self.size(dim);
    dim += index && isMask(*index) ? index->rank() : 1;
  }
  for (; dim < self.rank(); ++dim) slice *= self.size(dim);
  const bool isLone = llvm::count(given, nullptr) + 1 == std::ssize(given);

  Indices indices;
  Dims sizes;
  for (const MetaTensor* index : given) {
    if (!index) continue;
    const bool staysOnHost = accumulates && index->device().isCpu();
    indices.isOnHost.resize(indices.isOnHost.size() + (isMask(*index) ? index->rank() : 1), staysOnHost);
    if (!isMask(*index)) {
      if (index->device().isCpu()) memory.where(!staysOnHost).hold(denseBytes(*index));
      indices.each.push_back(*index);
      sizes = broadcastSizes(op, sizes, index->sizes());
      continue;
    }
    if (!selected || !isLone) op.countsAtMost();
    const SymInt count = selected && isLone ? floorDiv(*selected, max(slice, 1)) : index->numel();
    if (index->device().isCpu())
      memory.where(!staysOnHost).hold(count * index->rank() * kLongBytes);
    else
      holdCoordinates(memory, *index, count);
    indices.count = count;
    indices.each.resize(indices.each.size() + index->rank());
  }
  if (llvm::any_of(given, [](const MetaTensor* index) { return index && isMask(*index); })) return indices;
  indices.count = product(sizes);
  for (auto [index, isOnHost] : llvm::zip(indices.each, indices.isOnHost)) {
    index = expand(op, index, sizes);
    if (index.dtype() == DType::Int64 || isOnHost) continue;
    index = op.newLike(index, DType::Int64);
    memory.hold(denseBytes(index));
  }
  return indices;
}

/// The kernel reads all the indices through one set of strides.
void holdIndicesInOneLayout(Memory memory, const Indices& indices) {
  if (!llvm::all_of(indices.each, [](const MetaTensor& index) { return static_cast<bool>(index); })) return;
  SymBool areAlike = true;
  for (const MetaTensor& index : indices.each)
    for (int64_t dim = 0; dim < index.rank(); ++dim)
      areAlike &= (index.size(dim) == 1) | (index.stride(dim) == indices.each.front().stride(dim));
  for (const MetaTensor& index : indices.each) memory.where(!areAlike).hold(contiguousCopyBytes(index));
}

/// Accumulation sorts the places, so that one thread adds up all that goes to each.
void accumulateSorted(OpCall& op, Memory memory, const Indices& indices) {
  const MetaTensor& self = op.tensor(0);
  const MetaTensor& values = op.tensor("values");
  const TensorList given = op.tensors("indices");
  SymInt places = 1, slice = 1;
  int64_t dim = 0;
  for (const MetaTensor* index : given)
    for (int64_t left = index && isMask(*index) ? index->rank() : 1; left > 0; --left)
      (index ? places : slice) *= self.size(dim++);
  SymInt outer = slice;
  for (slice = 1; dim < self.rank(); ++dim) slice *= self.size(dim);

  const SymInt bytes = indices.count * kLongBytes;
  for (size_t i = 0; i < indices.each.size(); ++i) {
    if (!op.flag("unsafe") && !indices.isOnHost[i]) {
      // The least and the greatest index are each compared with a bound.
      const Memory::Block bounds[] = {memory.take(kLongBytes), memory.take(kLongBytes)};
      stageRows(memory, 1, indices.count, 2 * kLongBytes);
      for (int bound = 0; bound < 2; ++bound) memory.borrow(1);
    }
    const Memory::Block wrapped = memory.where(!indices.isOnHost[i]).take(bytes);
    if (i == 0)
      memory.hold(bytes);
    else
      memory.borrow(bytes);
  }
  const SymInt count = outer * indices.count * slice;
  memory.hold(select(values.numel() == count, contiguousCopyBytes(values), packedBytes(count, values.dtype())));
  // Indexed dimensions that are apart are moved to the front of a copy.
  const auto isGiven = [](const MetaTensor* index) { return index != nullptr; };
  const auto* const gap = llvm::find(llvm::make_range(llvm::find_if(given, isGiven), given.end()), nullptr);
  if (llvm::any_of(llvm::make_range(gap, given.end()), isGiven)) memory.hold(denseBytes(self));
  holdSortedIndices(memory, indices.count, kLongBytes, outer * places - 1);
}

}  // namespace

void embeddingBackwardMemory(OpCall& op, Memory memory) {
  holdCopies(op, memory, std::array<ArgKey, 2>{"indices", 0});
  const int64_t mostUnsorted = op.flag("scale_grad_by_freq") ? 0 : 3072;
  sumRowsByIndex(op, memory.where(op.tensor("indices").numel() > mostUnsorted), true);
}

void bagMemory(OpCall& op, Memory memory) {
  holdCopies(op, memory, std::array<ArgKey, 2>{"indices", "offsets"});
  memory.results({2, 1, 0, 3});
}

void bagBackwardMemory(OpCall& op, Memory memory) {
  constexpr int64_t kMaxMode = 2;
  memory.hold(contiguousCopyBytes(op.tensor(0)));
  sumRowsByIndex(op, memory.where(SymBool(op.integer("mode") != kMaxMode) & (op.tensor("indices").numel() > 0)), false);
}

void holdCoordinates(Memory memory, const MetaTensor& mask, SymInt count) {
  findNonzeros(memory, mask, [&] { memory.hold(count * mask.rank() * kLongBytes); });
}

void nonzeroMemory(OpCall& op, Memory memory) {
  findNonzeros(memory, op.tensor(0), [&] { memory.result(); });
}

void staticNonzeroMemory(OpCall& op, Memory memory) {
  const MetaTensor& self = op.tensor(0);
  memory.hold(contiguousCopyBytes(self));
  // Each block counts its tiles' elements, and the counts are then added up in int64.
  constexpr int64_t kTile = 8192;
  const SymInt tiles = ceilDiv(self.numel(), kTile);
  const SymInt tilesPerBlock = ceilDiv(tiles, gpu().multiprocessors * (itemSize(self.dtype()) == 1 ? 2 : 1));
  for (const int64_t countBytes : {4, 8})
    memory.where(op.result().numel() > 0).hold(ceilDiv(tiles, max(tilesPerBlock, 1)) * countBytes);
}

void maskedSelectMemory(OpCall& op, Memory memory) {
  const Dims sizes = commonSizes(op, {&op.tensor(0), &op.tensor(1)});
  holdCoordinates(memory, expand(op, op.tensor(1), sizes.empty() ? Dims{1} : sizes), op.result().numel());
  memory.result();
}

void maskedScatterMemory(OpCall& op, Memory memory) {
  const MetaTensor& result = op.result();
  memory.hold(result.numel() * kLongBytes);
  memory.hold(contiguousCopyBytes(expand(op, op.tensor("mask"), result.sizes())));
  memory.where(result.numel() > 0).borrow(scanBytes(result.numel(), kLongBytes));
  memory.hold(contiguousCopyBytes(op.tensor(op.isNone("source") ? ArgKey("grad") : "source")));
}

void maskedScatterBackwardMemory(OpCall& op, Memory memory) {
  // The selected elements, and zeros for the rest of the source, are joined.
  op.countsAtMost();
  const MetaTensor mask = expand(op, op.tensor("mask"), commonSizes(op, {&op.tensor(0), &op.tensor("mask")}));
  const MetaTensor& result = op.result();
  const SymInt selected = min(mask.numel(), result.numel());
  {
    Memory::Block coordinates;
    findNonzeros(memory, mask, [&] { coordinates = memory.take(selected * max(mask.rank(), 1) * kLongBytes); });
    memory.hold(packedBytes(selected, result.dtype()));
  }
  memory.hold(packedBytes(result.numel() - selected, result.dtype()));
  memory.result();
}

void indexMemory(OpCall& op, Memory memory) {
  holdIndicesInOneLayout(memory, holdIndices(op, memory, op.result().numel()));
  memory.result();
}

void indexPutMemory(OpCall& op, Memory memory) {
  const MetaTensor& values = op.tensor("values");
  if (values.device().isCpu()) memory.hold(denseBytes(values));
  if (op.flag("accumulate")) memory.hold(contiguousCopyBytes(op.tensor(0)));
  // Values that are not broadcast show how many elements a mask selects.
  const TensorList given = op.tensors("indices");
  const bool showsCount = given.front() && values.rank() == op.tensor(0).rank() - given.front()->rank() + 1 &&
                          llvm::none_of(values.sizes(), [](SymInt size) { return size.isSameAs(1); });
  const Indices indices =
      holdIndices(op, memory, showsCount ? std::optional(values.numel()) : std::nullopt, op.flag("accumulate"));
  if (op.flag("accumulate"))
    accumulateSorted(op, memory.where(indices.count > 0), indices);
  else
    holdIndicesInOneLayout(memory, indices);
}

void scatterMemory(OpCall& op, Memory memory) {
  if (op.isNone("reduce") || op.string("reduce") != "mean") return;
  memory.hold(denseBytes(op.tensor("src")));
  memory.hold(denseBytes(op.result()));
  memory.borrow(op.result().numel());
}

void indexReduceMemory(OpCall& op, Memory memory) {
  if (op.string("reduce") != "mean") return;
  memory.hold(denseBytes(op.result()));
  memory.borrow(denseBytes(op.tensor("source")));
  memory.borrow(op.result().numel());
}

void rollMemory(OpCall& op, Memory memory) {
  const MetaTensor& self = op.tensor(0);
  Memory::Block copy = memory.take(contiguousCopyBytes(self));
  // Each dimension is rolled in turn, and each result lives until the last is made.
  for (size_t rolled = 1; rolled < op.symInts("shifts").size(); ++rolled) {
    memory.hold(denseBytes(self));
    copy = {};
  }
  memory.result();
}

void bincountMemory(OpCall& op, Memory memory) {
  const MetaTensor& self = op.tensor(0);
  const Memory some = memory.where(self.numel() > 0);
  if (const MetaTensor* weights = op.optionalTensor("weights"); weights && weights->dtype() != op.result().dtype())
    some.hold(denseBytes(*weights, op.result().dtype()));
  for (int bound = 0; bound < 2; ++bound) some.hold(itemSize(self.dtype()));
  stageRows(some, 1, self.numel(), 2 * itemSize(self.dtype()));
  memory.result();
}

void isinMemory(OpCall& op, Memory memory) {
  if (op.arg(1).isNumber()) return;
  const MetaTensor& elements = op.tensor(0);
  const MetaTensor& tests = op.tensor(1);
  // Each element is compared with a few others directly. How many count as few grows slowly with the elements.
  const std::optional<int64_t> count = elements.numel().constant();
  const auto few = static_cast<int64_t>(10 * std::pow(static_cast<double>(count.value_or(1)), 0.145));
  if (!op.proves(tests.numel() < std::max<int64_t>(few, 10))) op.unsupported("its sorted copies are not modelled");
  memory.hold(elements.numel() * tests.numel());
  memory.hold(elements.numel());
}

void uniqueMemory(OpCall& op, Memory memory) {
  const MetaTensor& self = op.tensor(0);
  const SymInt count = self.numel();
  const int64_t itemBytes = itemSize(self.dtype());
  const bool inverts = op.flag("return_inverse");
  memory.hold(contiguousCopyBytes(self));
  memory.hold(count * itemBytes);
  if (inverts) {
    Memory::Block range = memory.take(count * kLongBytes);
    memory.hold(count * kLongBytes);
    memory.borrow(radixSortBytes(count, itemBytes, kLongBytes, itemBytes));
    range = {};
    memory.result(1);
    const Memory::Block changes = memory.take(count * kLongBytes);
    memory.borrow(scanBytes(count, 4));
  } else {
    memory.borrow(radixSortBytes(count, itemBytes, 0, itemBytes));
  }
  memory.result(0);
  memory.hold(kLongBytes);
  memory.result(2);
  memory.borrow(flagSelectionBytes(count));
}

void repeatByCountsMemory(OpCall& op, Memory memory) {
  const bool isOfIndices = op.isNone("self");
  const MetaTensor& result = op.result();
  const MetaTensor& repeats = op.tensor("repeats");
  const int64_t dim = op.optionalInteger("dim").value_or(0);
  const SymInt count = isOfIndices ? repeats.numel() : op.isNone("dim") ? op.tensor(0).numel() : op.tensor(0).size(dim);
  if (!isOfIndices && op.isNone("dim")) memory.hold(contiguousCopyBytes(op.tensor(0)));
  const Memory some = memory.where(count > 0);
  {
    const Memory::Block dense =
        some.take(select(repeats.numel() == count, contiguousCopyBytes(repeats), packedBytes(count, repeats.dtype())));
    const Memory::Block totals = some.take(count * kLongBytes);
    {
      const Memory::Block widened = some.where(repeats.dtype() != DType::Int64).take(count * kLongBytes);
      some.borrow(scanBytes(count, kLongBytes));
    }
    if (isOfIndices) return memory.result();
    some.hold(packedBytes(result.size(dim), repeats.dtype()));
  }
  memory.result();
}

AllocationFunction searchMemory(ArgKey boundaries) {
  return [boundaries](OpCall& op, Memory memory) {
    const Arg& self = op.arg("self");
    const MetaTensor* sorter = op.isNone("sorter") ? nullptr : &op.tensor("sorter");
    // A number becomes a tensor on the GPU, and a sorter's least and greatest index are checked.
    if (!self.isTensor()) memory.hold(itemSize(self.elementType()));
    if (sorter) {
      const Memory some = memory.where(sorter->numel() > 0);
      const Memory::Block checked[] = {some.take(kLongBytes), some.take(kLongBytes),
                                       some.take(contiguousCopyBytes(*sorter))};
      stageRows(some, 1, sorter->numel(), 2 * kLongBytes);
    }
    memory.result();
    const DType common = ResultType().add(self).add(op.arg(boundaries)).get();
    const MetaTensor operands[] = {self.isTensor() ? self.tensor() : op.newContiguous({}, self.elementType()),
                                   op.tensor(boundaries)};
    const Memory some = memory.where(op.result().numel() > 0);
    Memory::Block copies[] = {some.take(contiguousCopyBytes(operands[0])), some.take(contiguousCopyBytes(operands[1]))};
    if (sorter) some.hold(contiguousCopyBytes(*sorter));
    for (const auto& [operand, copy] : llvm::zip(operands, copies))
      if (operand.dtype() != common) copy = some.take(denseBytes(operand, common));
  };
}

void renormMemory(OpCall& op, Memory memory) {
  const MetaTensor& indices = op.tensor("indices");
  const SymInt count = indices.numel();
  memory.hold(contiguousCopyBytes(indices));
  // The indices are wrapped into range and sorted, and each distinct one is listed once.
  for (int i = 0; i < 2; ++i) memory.hold(denseBytes(indices));
  {
    const Memory::Block positions = memory.take(count * kLongBytes);
    sortRows(memory, 1, count, itemSize(indices.dtype()));
  }
  memory.hold(denseBytes(indices));
  memory.hold(kLongBytes);
  memory.borrow(flagSelectionBytes(count));
}

void windowsBackwardMemory(OpCall& op, Memory memory) {
  const MetaTensor& result = op.result();
  if (result.rank() == 0) return;
  // Where windows overlap, the places that they cover are numbered.
  const SymInt size = op.symInt("size"), step = op.symInt("step");
  const SymInt windows = op.tensor(0).size(op.wrapDim(op.integer("dim"), result.rank()));
  memory.where(step < size).hold(((windows - 1) * step + size) * kLongBytes);
}

void chunkCatMemory(OpCall& op, Memory memory) {
  const TensorList tensors = op.tensors(0);
  const int64_t dim = op.wrapDim(op.integer("dim"), tensors.front()->rank());
  SymBool isFused = true;
  for (const MetaTensor* tensor : tensors)
    if (!tensor->hasCanonicalStrides()) isFused &= isContiguous(*tensor);
  const SymInt chunks = op.symInt("num_chunks");
  if (const Memory separate = memory.where(!isFused); !separate.isSkipped())
    for (const MetaTensor* tensor : tensors) {
      Dims padded = tensor->sizes();
      padded[dim] = ceilDiv(padded[dim], chunks) * chunks;
      const SymBool isView = (padded[dim] == tensor->size(dim)) &
                             eager::areMergeable(*tensor, dim + 1, tensor->rank()) &
                             ((padded[dim] == chunks) | eager::areMergeable(*tensor, dim, tensor->rank()));
      separate.where(!isView).hold(packedBytes(product(padded), tensor->dtype()));
    }
  memory.result();
  // The fused kernel's table has a few numbers for each tensor, and one for each block.
  constexpr int64_t kNumbersPerTensor = 6, kBytesPerBlock = 2048;
  SymInt numbers = kNumbersPerTensor * std::ssize(tensors) + 2;
  for (const MetaTensor* tensor : tensors) {
    const SymInt chunk =
        ceilDiv(tensor->size(dim), chunks) * product(std::span<const SymInt>(tensor->sizes()).subspan(dim + 1));
    numbers += ceilDiv(packedBytes(chunk, op.result().dtype()), kBytesPerBlock);
  }
  memory.where(isFused).borrow(numbers * kLongBytes);
}

void flattenedMemory(OpCall& op, Memory memory) {
  const TensorList tensors = op.tensors(0);
  if (tensors.size() == 1) return;
  for (const MetaTensor* tensor : tensors) memory.hold(contiguousCopyBytes(*tensor));
  memory.result();
}

void cartesianMemory(OpCall& op, Memory memory) {
  const SymInt rows = op.result().size(0);
  // Each column is spelt out before they are stacked, unless it is a view of its tensor.
  for (const MetaTensor* tensor : op.tensors(0))
    memory.where((tensor->size(0) > 1) & (tensor->size(0) < rows)).hold(packedBytes(rows, tensor->dtype()));
  memory.result();
}

}  // namespace metatrace::aten::cuda
