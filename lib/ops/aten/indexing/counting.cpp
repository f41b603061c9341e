// Operators that count, rank or repeat values, most of them with a size that depends on those values.

#include "aten/data_dependent.h"
#include "aten/elementwise.h"
#include "aten/indexing/cuda_memory.h"
#include "aten/indexing/indexing.h"
#include "aten/scratch.h"
#include "metatrace/tensor/contents.h"
#include "unknown_count.h"

namespace metatrace::aten {
namespace {

/// The answer that was given before about the same unmodified tensor, or else a new one.
template <class Make>
SymInt answerOnce(const MetaTensor& tensor, DataQuestion question, const Make& make) {
  if (const auto known = recallAnswer(tensor, question)) return asInt(*known);
  const SymInt answer = make();
  rememberAnswer(tensor, question, answer);
  return answer;
}

/// One more than the largest of some labels, none of them negative, or 0 if there are none.
SymInt countClasses(OpCall& op, const MetaTensor& labels) {
  if (op.proves(labels.numel() == 0)) return 0;
  if (const auto elements = elementsOf(labels)) {
    SymInt count = 0;
    for (const SymScalar& label : *elements) {
      op.require(asInt(label) >= 0, "the label {} is negative", asInt(label));
      count = max(count, asInt(label) + 1);
    }
    return count;
  }
  const SymInt largest =
      answerOnce(labels, DataQuestion::Maximum, [&] { return op.env().newUnbacked({.min = 0}, "the largest label"); });
  return op.proves(labels.numel() != 0) ? largest + 1 : select(labels.numel() == 0, 0, largest + 1);
}

void oneHot(OpCall& op) {
  const MetaTensor& self = op.tensor(0);
  requireInt64(op, self);
  SymInt classes = op.symInt(1);
  if (classes.isSameAs(-1)) {
    op.require(self.numel() != 0, "the number of classes cannot be inferred from an empty tensor");
    classes = countClasses(op, self);
  }
  op.require(classes > 0, "the number of classes must be positive, not {}", classes);
  Dims sizes = self.sizes();
  sizes.push_back(classes);
  op.returns(op.newContiguous(sizes, DType::Int64));
}

void bincount(OpCall& op) {
  const MetaTensor& self = op.tensor(0);
  const MetaTensor* weights = op.optionalTensor(1);
  const SymInt least = op.symInt(2);
  op.require(self.rank() == 1 && isInteger(self.dtype()), "the input must be a vector of integers");
  op.require(least >= 0, "minlength {} is negative", least);
  DType dtype = DType::Int64;
  if (weights && !op.decide(self.size(0) == 0, "whether the weights are ignored")) {
    op.requireEqual(self.sizes(), weights->sizes(), "the sizes of the input and the weights");
    dtype = weights->dtype() == DType::Float32 ? DType::Float32 : DType::Float64;
  }
  op.returns(op.newContiguous({max(countClasses(op, self), least)}, dtype));
}

/// How many distinct things there are among `total`.
SymInt newDistinctCount(OpCall& op, SymInt total) {
  if (op.proves(total <= 1)) return total;
  const SymInt count = newBoundedSize(op, total, "the number of unique values");
  op.env().assume(count >= min(total, 1), "a tensor with elements has a unique value");
  return count;
}

MetaTensor newIndices(OpCall& op, bool isWanted, const Dims& sizes) {
  return op.newContiguous(isWanted ? sizes : Dims{0}, DType::Int64);
}

SymInt countUnique(OpCall& op, const MetaTensor& self, DataQuestion question) {
  return answerOnce(self, question, [&] { return newDistinctCount(op, self.numel()); });
}

void unique(OpCall& op) {
  const MetaTensor& self = op.tensor(0);
  const SymInt count = countUnique(op, self, DataQuestion::UniqueCount);
  op.returns(op.newContiguous({count}, self.dtype()), newIndices(op, op.flag("return_inverse"), self.sizes()));
  if (!op.isNone("return_counts")) op.returns(newIndices(op, op.flag("return_counts"), {count}));
}

/// Eager gathers the slices with their dimension in front, and then moves it back.
void uniqueAlongDim(OpCall& op) {
  const MetaTensor& self = op.tensor(0);
  op.require(self.rank() > 0, "the tensor must have at least one dimension");
  const int64_t dim = op.wrapDim(op.integer("dim"), self.rank());
  Dims sizes = self.sizes();
  sizes.eraseAt(dim);
  op.require(product(sizes) != 0, "only the dimension that is searched may have size 0");
  const SymInt count = newDistinctCount(op, self.size(dim));
  sizes.insertAt(dim, count);

  Ints order;
  for (int64_t other = self.rank(); other-- > 0;)
    if (other != dim) order.push_back(other);
  order.push_back(dim);
  const bool isCpu = self.device().isCpu();
  op.returns(op.newDense(sizes, {isCpu ? denseStrides(sizes, order) : contiguousStrides(sizes)}, self.dtype()),
             newIndices(op, isCpu || op.flag("return_inverse"), {self.size(dim)}),
             newIndices(op, isCpu || op.flag("return_counts"), {count}));
}

void uniqueConsecutive(OpCall& op) {
  const MetaTensor& self = op.tensor(0);
  const std::optional<int64_t> dim = op.optionalInteger("dim");
  if (dim && (*dim != 0 || self.rank() != 1)) return uniqueAlongDim(op);
  const SymInt count = countUnique(op, self, DataQuestion::ConsecutiveUniqueCount);
  op.returns(op.newContiguous({count}, self.dtype()), newIndices(op, op.flag("return_inverse"), self.sizes()),
             newIndices(op, op.flag("return_counts"), {count}));
}

/// The total of some counts, none of them negative.
SymInt sumOfRepeats(OpCall& op, const MetaTensor& repeats) {
  if (const auto elements = elementsOf(repeats)) {
    SymInt total = 0;
    for (const SymScalar& count : *elements) {
      op.require(asInt(count) >= 0, "an element cannot be repeated {} times", asInt(count));
      total += asInt(count);
    }
    return total;
  }
  return answerOnce(repeats, DataQuestion::Sum, [&] { return op.env().newUnbacked({.min = 0}, "the sum of repeats"); });
}

/// How many entries `size` of them become, under a count for each or one count for all. Eager takes the caller's
/// `output_size` on trust, unless there is nothing to repeat.
SymInt totalRepeats(OpCall& op, const MetaTensor& repeats, SymInt size) {
  requireIndexType(op, repeats);
  const Truth isEmpty = op.env().prove(size == 0);
  if (isEmpty == Truth::True) return 0;
  if (const auto given = op.optionalSymInt("output_size"))
    return isEmpty == Truth::False ? *given : select(size == 0, 0, *given);
  const SymInt total = sumOfRepeats(op, repeats);
  return op.proves(repeats.numel() == size) ? total : total * select(repeats.numel() == 1, size, 1);
}

void repeatIndices(OpCall& op) {
  const MetaTensor& repeats = op.tensor(0);
  op.require(repeats.rank() == 1, "repeats must have one dimension, not {}", repeats.rank());
  op.returns(op.newContiguous({totalRepeats(op, repeats, repeats.size(0))}, repeats.dtype()));
}

SymInt repeatedSize(OpCall& op, SymInt size) {
  if (op.arg(1).isNumber()) {
    const std::optional<SymInt> given = op.optionalSymInt("output_size");
    const SymInt times = op.symInt(1);
    op.require(times >= 0, "an element cannot be repeated {} times", times);
    return given ? op.requireEqual(size * times, *given, "the result's size and output_size") : size * times;
  }
  const MetaTensor& repeats = op.tensor(1);
  const SymInt count = repeats.numel();
  op.require(repeats.rank() <= 1, "repeats must have at most one dimension, not {}", repeats.rank());
  op.require((count == 1) | (count == size), "there are {} repeats for the size {}", count, size);
  return totalRepeats(op, repeats, size);
}

void repeatInterleave(OpCall& op) {
  const MetaTensor& self = op.tensor(0);
  Dims sizes = op.isNone("dim") ? Dims{self.numel()} : self.sizes();
  op.require(!sizes.empty(), "a tensor with no dimensions cannot be repeated along one");
  const int64_t dim = op.wrapDim(op.optionalInteger("dim").value_or(0), std::ssize(sizes));
  sizes[dim] = repeatedSize(op, sizes[dim]);
  const MetaTensor result = op.newContiguous(sizes, self.dtype());
  if (op.arg(1).isNumber() || (!self.isConj() && !self.isNeg())) return op.returns(result);
  // With a tensor of repeats, eager gathers the stored values and leaves them lazily conjugated or negated.
  TensorMeta lazy = result.meta();
  lazy.isConj = self.isConj();
  lazy.isNeg = self.isNeg();
  op.returns(result.view(std::move(lazy)));
}

void returnPositions(OpCall& op, const MetaTensor& boundaries, const MetaTensor& values) {
  op.require(boundaries.rank() > 0, "the boundaries must have at least one dimension");
  if (boundaries.rank() > 1) {
    op.require(values.rank() == boundaries.rank(), "the values must have {} dimensions, as the boundaries do",
               boundaries.rank());
    for (int64_t dim = 0; dim + 1 < values.rank(); ++dim)
      op.requireEqual(values.size(dim), boundaries.size(dim), "the leading sizes of the values and the boundaries");
  }
  op.returns(op.newContiguous(values.sizes(), op.flag("out_int32") ? DType::Int32 : DType::Int64));
}

void bucketize(OpCall& op) {
  op.require(op.tensor(1).rank() == 1, "the boundaries must have one dimension, not {}", op.tensor(1).rank());
  returnPositions(op, op.tensor(1), op.tensor(0));
}

void searchsorted(OpCall& op) {
  const MetaTensor& boundaries = op.tensor(0);
  if (!op.isNone("side")) {
    const std::string_view side = op.string("side");
    op.require(side == "left" || side == "right", "side must be 'left' or 'right', not '{}'", side);
    op.require(side == "right" || !op.flag("right"), "side='left' contradicts right=True");
  }
  if (const MetaTensor* sorter = op.optionalTensor("sorter")) {
    requireInt64(op, *sorter);
    op.requireEqual(sorter->sizes(), boundaries.sizes(), "the sizes of the sorter and the boundaries");
  }
  returnPositions(op, boundaries, op.tensor(1));
}

void isin(OpCall& op) {
  for (const DType dtype : {op.tensor(0).dtype(), op.tensor(1).dtype()})
    op.require(dtype != DType::Bool && !isComplex(dtype), "{} values cannot be looked up", dtype);
  op.returns(op.newContiguous(op.tensor(0).sizes(), DType::Bool));
}

void registerUniqueRules(RuleTable& rules) {
  auto add = [&](std::string_view name, std::string_view before, std::string_view after, void (*function)(OpCall&)) {
    constexpr std::string_view kFlags = "bool return_inverse=False, bool return_counts=False";
    return rules
        .add(name, fmt::format("(Tensor self, {}{}{}) -> (Tensor, Tensor, Tensor)", before, kFlags, after), function)
        .scratch(notCounted("its sorted copies are not modelled"));
  };
  rules
      .add("aten._unique.default", "(Tensor self, bool sorted=True, bool return_inverse=False) -> (Tensor, Tensor)",
           unique)
      .scratch(notCounted("its sorted copies are not modelled"))
      .onCuda(cuda::uniqueMemory);
  add("aten._unique2.default", "bool sorted=True, ", "", unique).onCuda(cuda::uniqueMemory);
  add("aten.unique_dim.default", "int dim, bool sorted=True, ", "", uniqueAlongDim);
  add("aten.unique_dim_consecutive.default", "int dim, ", "", uniqueAlongDim);
  add("aten.unique_consecutive.default", "", ", int? dim=None", uniqueConsecutive);
}

/// Eager compares each element with fewer than 10 others directly, and may sort for more.
SymInt isinScratch(OpCall& op) {
  const MetaTensor& elements = op.tensor(0);
  const MetaTensor& tests = op.tensor(1);
  if (!op.proves(tests.numel() < 10) || elements.dtype() != tests.dtype())
    op.unsupported("its sorted copies are not modelled");
  return 0;
}

/// A search makes its operands contiguous, and then converts the values and the boundaries to one dtype.
CountFunction searchScratch(ArgKey boundaries) {
  return [boundaries, copies = contiguousCopies({"self", boundaries, "sorter"})](OpCall& op) {
    SymInt bytes = copies(op);
    const DType common = ResultType().add(op.arg("self")).add(op.arg(boundaries)).get();
    for (const ArgKey& key : {ArgKey("self"), boundaries})
      if (op.arg(key).isTensor() && op.tensor(key).dtype() != common) bytes += denseBytes(op.tensor(key), common);
    return bytes;
  };
}

}  // namespace

void registerCountingRules(RuleTable& rules) {
  rules.add("aten.one_hot.default", "(Tensor self, int num_classes=-1) -> Tensor", oneHot);
  rules.add("aten.bincount.default", "(Tensor self, Tensor? weights=None, SymInt minlength=0) -> Tensor", bincount)
      .nonDifferentiable()
      .onCuda(cuda::bincountMemory);
  registerUniqueRules(rules);

  auto addIsin = [&](std::string_view overload, std::string_view operands) {
    rules
        .add(fmt::format("aten.isin.{}", overload),
             fmt::format("({}, *, bool assume_unique=False, bool invert=False) -> Tensor", operands), isin)
        .out(fmt::format("{}_out", overload))
        .scratch(isinScratch)
        .onCuda(cuda::isinMemory);
  };
  addIsin("Tensor_Tensor", "Tensor elements, Tensor test_elements");
  addIsin("Tensor_Scalar", "Tensor elements, Scalar test_element");
  addIsin("Scalar_Tensor", "Scalar element, Tensor test_elements");

  rules.add("aten.repeat_interleave.Tensor", "(Tensor repeats, *, SymInt? output_size=None) -> Tensor", repeatIndices)
      .onCuda(cuda::repeatByCountsMemory);
  rules
      .add("aten.repeat_interleave.self_Tensor",
           "(Tensor self, Tensor repeats, int? dim=None, *, SymInt? output_size=None) -> Tensor", repeatInterleave)
      .onCuda(cuda::repeatByCountsMemory);
  rules
      .add("aten.repeat_interleave.self_int",
           "(Tensor self, SymInt repeats, int? dim=None, *, SymInt? output_size=None) -> Tensor", repeatInterleave)
      .scratch([](OpCall& op) { return op.isNone("dim") ? contiguousCopyBytes(op.tensor(0)) : 0; });

  for (const std::string_view type : {"Tensor", "Scalar"}) {
    constexpr std::string_view kOptions = "*, bool out_int32=False, bool right=False";
    const std::string out = fmt::format("{}_out", type);
    rules
        .add(fmt::format("aten.bucketize.{}", type),
             fmt::format("({} self, Tensor boundaries, {}) -> Tensor", type, kOptions), bucketize)
        .out(out)
        .scratch(searchScratch("boundaries"))
        .onCuda(cuda::searchMemory("boundaries"));
    rules
        .add(fmt::format("aten.searchsorted.{}", type),
             fmt::format("(Tensor sorted_sequence, {} self, {}, str? side=None, Tensor? sorter=None) -> Tensor", type,
                         kOptions),
             searchsorted)
        .out(out)
        .scratch(searchScratch("sorted_sequence"))
        .onCuda(cuda::searchMemory("sorted_sequence"));
  }
}

}  // namespace metatrace::aten
