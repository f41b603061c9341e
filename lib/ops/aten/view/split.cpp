// Cutting a tensor into several views. How many there are is a guard; their sizes stay formulas.

#include "aten/data_dependent.h"
#include "aten/view/view.h"

#include <llvm/ADT/SmallVector.h>

namespace metatrace::aten {
namespace {

using Pieces = llvm::SmallVector<MetaTensor, 4>;
using Splitter = Pieces (*)(OpCall& op, const MetaTensor& self);

constexpr std::string_view kCountQuestion = "the number of results";
constexpr int64_t kMostPieces = int64_t{1} << 20;

int64_t pieceCount(OpCall& op, SymInt count) {
  const int64_t value = op.specialize(count, kCountQuestion);
  if (value > kMostPieces) op.unsupported(fmt::format("it has {} results, which is too many to list", value));
  return value;
}

int64_t splitDim(OpCall& op, const MetaTensor& self, int64_t dim) {
  op.require(self.rank() > 0, "a tensor with no dimensions cannot be split");
  return op.wrapDim(dim, self.rank());
}

/// Consecutive pieces, whose lengths are known to fit.
Pieces cut(const MetaTensor& self, int64_t dim, const Dims& lengths) {
  Pieces pieces;
  SymInt offset = self.offset();
  for (const SymInt length : lengths) {
    Dims sizes = self.sizes();
    sizes[dim] = length;
    pieces.push_back(self.view(std::move(sizes), self.strides(), offset));
    offset += length * self.stride(dim);
  }
  return pieces;
}

/// `count` pieces of `length`, but for the last, which takes what is left.
Pieces cutEvery(const MetaTensor& self, int64_t dim, SymInt length, int64_t count) {
  Dims lengths(count, length);
  lengths.back() = self.size(dim) - length * (count - 1);
  return cut(self, dim, lengths);
}

/// How many pieces of `length` cover `size` at the example, or `whenEmpty` if it is 0 there.
int64_t exampleCount(OpCall& op, SymInt size, SymInt length, int64_t whenEmpty) {
  const int64_t total = op.env().example(size);
  const int64_t each = op.env().example(length);
  return pieceCount(op, total <= 0 || each <= 0 ? whenEmpty : (total - 1) / each + 1);
}

void guardCount(OpCall& op, SymBool holds) {
  if (!op.decide(holds, kCountQuestion)) op.unsupported("the number of results cannot be told without example sizes");
}

Pieces split(OpCall& op, const MetaTensor& self) {
  const int64_t dim = splitDim(op, self, op.integer(2));
  const SymInt size = self.size(dim);
  const SymInt length = op.symInt(1);
  op.require(length >= 0, "the split size {} is negative", length);
  op.require((length > 0) | (size == 0), "the size {} cannot be split into pieces of 0", size);
  const int64_t count = exampleCount(op, size, length, 1);
  const SymBool holds = count == 1 ? size <= length : (size > length * (count - 1)) & (size <= length * count);
  if (!op.proves(holds) && (op.env().dependsOnData(size) || op.env().dependsOnData(length)))
    op.unsupported("the number of results depends on tensor data");
  guardCount(op, holds);
  return cutEvery(self, dim, length, count);
}

Pieces chunk(OpCall& op, const MetaTensor& self) {
  const int64_t dim = splitDim(op, self, op.integer(2));
  const int64_t chunks = op.integer(1);
  op.require(chunks > 0, "the number of chunks must be positive, not {}", chunks);
  const SymInt size = self.size(dim);
  const SymInt length = ceilDiv(size, chunks);
  const int64_t count = exampleCount(op, size, length, chunks);
  const SymBool reachesLast = size > length * (count - 1);
  if (count < chunks)
    guardCount(op, reachesLast & (size <= length * count));
  else if (!op.proves(size == length * chunks))
    guardCount(op, reachesLast | (size == 0));
  return cutEvery(self, dim, length, count);
}

Pieces splitWithSizes(OpCall& op, const MetaTensor& self) {
  const int64_t dim = splitDim(op, self, op.integer(2));
  const Dims lengths = op.symInts(1);
  for (const SymInt length : lengths) op.require(length >= 0, "the split size {} is negative", length);
  op.require(sum(lengths) == self.size(dim), "the split sizes {} do not add up to {}", lengths, self.size(dim));
  return cut(self, dim, lengths);
}

Pieces unbind(OpCall& op, const MetaTensor& self) {
  const int64_t dim = splitDim(op, self, op.integer(1));
  Pieces pieces;
  for (int64_t i = 0, count = pieceCount(op, self.size(dim)); i < count; ++i)
    pieces.push_back(selectIndex(op, self, dim, i));
  return pieces;
}

/// Pieces whose lengths differ by at most 1, the longer first.
Pieces splitInto(OpCall& op, const MetaTensor& self, int64_t dim, SymInt sections) {
  dim = splitDim(op, self, dim);
  const int64_t count = pieceCount(op, sections);
  op.require(count > 0, "the number of sections must be positive, not {}", count);
  Dims lengths;
  for (int64_t i = 0; i < count; ++i) lengths.push_back(ceilDiv(self.size(dim) - i, count));
  return cut(self, dim, lengths);
}

Pieces splitAt(OpCall& op, const MetaTensor& self, int64_t dim, const Dims& positions) {
  Pieces pieces;
  SymInt start = 0;
  for (const SymInt end : positions) {
    pieces.push_back(slice(op, self, dim, start, end));
    start = end;
  }
  pieces.push_back(slice(op, self, dim, start, std::nullopt));
  return pieces;
}

Pieces tensorSplit(OpCall& op, const MetaTensor& self) {
  const int64_t dim = op.integer(2);
  if (op.arg(1).isList()) return splitAt(op, self, dim, op.symInts(1));
  if (op.arg(1).isNumber()) return splitInto(op, self, dim, op.symInt(1));

  const MetaTensor& where = op.tensor(1);
  op.require(where.device().isCpu() && where.dtype() == DType::Int64 && where.rank() <= 1,
             "the indices or sections must be an int64 tensor on the CPU, with at most one dimension");
  if (where.rank() == 0) return splitInto(op, self, splitDim(op, self, dim), asInt(itemOf(op, where)));
  Dims positions;
  for (int64_t i = 0, count = pieceCount(op, where.size(0)); i < count; ++i)
    positions.push_back(asInt(itemOf(op, selectIndex(op, where, 0, i))));
  return splitAt(op, self, dim, positions);
}

/// NumPy's splits along a fixed dimension, whose sections must be equal.
Pieces splitAlong(OpCall& op, const MetaTensor& self, int64_t dim, int64_t leastRank) {
  op.require(self.rank() >= leastRank, "the tensor must have at least {} dimensions", leastRank);
  if (op.arg(1).isList()) return splitAt(op, self, dim, op.symInts(1));
  const int64_t count = pieceCount(op, op.symInt(1));
  op.require(count > 0, "the number of sections must be positive, not {}", count);
  op.require(mod(self.size(dim), count) == 0, "the size {} is not a multiple of {}", self.size(dim), count);
  return cut(self, dim, Dims(count, floorDiv(self.size(dim), count)));
}

Pieces hsplit(OpCall& op, const MetaTensor& self) { return splitAlong(op, self, self.rank() == 1 ? 0 : 1, 1); }
Pieces vsplit(OpCall& op, const MetaTensor& self) { return splitAlong(op, self, 0, 2); }
Pieces dsplit(OpCall& op, const MetaTensor& self) { return splitAlong(op, self, 2, 3); }

RuleTable::Entry addViews(RuleTable& rules, std::string_view name, std::string_view parameters, Splitter splitter) {
  return rules.add(name, fmt::format("(Tensor(a -> *) self, {}) -> Tensor(a)[]", parameters), [splitter](OpCall& op) {
    for (MetaTensor& piece : splitter(op, op.tensor(0))) op.returns(std::move(piece));
  });
}

/// Views that autograd does not know to be views.
RuleTable::Entry addUnsafeViews(RuleTable& rules, std::string_view name, std::string_view parameters,
                                Splitter splitter) {
  return rules.add(name, fmt::format("(Tensor self, {}) -> Tensor[]", parameters), [splitter](OpCall& op) {
    for (const MetaTensor& piece : splitter(op, resolved(op, op.tensor(0)))) op.returns(withoutBase(piece));
  });
}

void unsafeChunkSteps(OpCall& op) {
  const MetaTensor& self = op.tensor(0);
  const Pieces pieces = chunk(op, self);
  const int64_t dim = splitDim(op, self, op.integer(2));
  const std::array<Operand, 3> bySize{self, pieces.front().size(dim), dim};
  const std::array<Operand, 3> bySizes{self, Dims(pieces.size(), 0), dim};
  const bool isEmpty = op.decide(self.size(dim) == 0, kCountQuestion);
  op.returnsAll(isEmpty ? op.callAll("aten.unsafe_split_with_sizes.default", bySizes)
                        : op.callAll("aten.unsafe_split.Tensor", bySize));
}

void addCopies(RuleTable& rules, std::string_view name, std::string_view outName, std::string_view parameters,
               Splitter splitter) {
  rules.add(name, fmt::format("(Tensor self, {}) -> Tensor[]", parameters), [splitter](OpCall& op) {
    for (const MetaTensor& piece : splitter(op, op.tensor(0))) op.returns(clone(op, piece, MemoryFormat::Contiguous));
  });
  rules.add(outName, fmt::format("(Tensor self, {}, *, Tensor(a!)[] out) -> ()", parameters), [splitter](OpCall& op) {
    const Pieces pieces = splitter(op, op.tensor(0));
    const TensorList outs = op.tensors("out");
    op.require(outs.size() == pieces.size(), "there are {} results for {} out= tensors", pieces.size(), outs.size());
    for (size_t i = 0; i < outs.size(); ++i) {
      if (!op.decide(areEqual(outs[i]->sizes(), pieces[i].sizes()), "whether an out= tensor is resized"))
        op.unsupported("it resizes an out= tensor that it does not return");
      op.writeInPlace(*outs[i], pieces[i]);
    }
  });
}

}  // namespace

void registerSplitRules(RuleTable& rules) {
  constexpr std::string_view kBySize = "SymInt split_size, int dim=0";
  constexpr std::string_view kBySizes = "SymInt[] split_sizes, int dim=0";
  addViews(rules, "aten.split.Tensor", kBySize, split);
  addUnsafeViews(rules, "aten.unsafe_split.Tensor", kBySize, split);
  addCopies(rules, "aten.split_copy.Tensor", "aten.split_copy.Tensor_out", kBySize, split);
  addViews(rules, "aten.split.sizes", "SymInt[] split_size, int dim=0", splitWithSizes);
  addViews(rules, "aten.split_with_sizes.default", kBySizes, splitWithSizes);
  addUnsafeViews(rules, "aten.unsafe_split_with_sizes.default", kBySizes, splitWithSizes);
  addCopies(rules, "aten.split_with_sizes_copy.default", "aten.split_with_sizes_copy.out", kBySizes, splitWithSizes);
  addViews(rules, "aten.chunk.default", "int chunks, int dim=0", chunk);
  addUnsafeViews(rules, "aten.unsafe_chunk.default", "int chunks, int dim=0", chunk).steps(unsafeChunkSteps);
  addViews(rules, "aten.unbind.int", "int dim=0", unbind);
  addCopies(rules, "aten.unbind_copy.int", "aten.unbind_copy.int_out", "int dim=0", unbind);

  addViews(rules, "aten.tensor_split.sections", "SymInt sections, int dim=0", tensorSplit);
  addViews(rules, "aten.tensor_split.indices", "SymInt[] indices, int dim=0", tensorSplit);
  addViews(rules, "aten.tensor_split.tensor_indices_or_sections", "Tensor tensor_indices_or_sections, int dim=0",
           tensorSplit)
      .devices(DevicePolicy::Same, {"tensor_indices_or_sections"});
  for (const auto& [name, splitter] : {std::pair{"hsplit", &hsplit}, {"vsplit", &vsplit}, {"dsplit", &dsplit}}) {
    addViews(rules, fmt::format("aten.{}.int", name), "int sections", splitter);
    addViews(rules, fmt::format("aten.{}.array", name), "int[] indices", splitter);
  }
}

}  // namespace metatrace::aten
