// Sequences and optionals.

#include "onnx/families.h"
#include "onnx/values.h"

#include <llvm/ADT/STLExtras.h>

namespace metatrace::onnx {
namespace {

using Runs = std::vector<Container::Run>;

const Container& sequenceArgument(OpCall& op) {
  const bool isSequence = op.arg(0).kind() == Arg::Kind::Container && op.arg(0).container().isSequence;
  op.require(isSequence, "it needs a sequence");
  return op.arg(0).container();
}

void returnSequence(OpCall& op, DType dtype, Runs runs) {
  op.returns(shareContainer(op.env(), {.dtype = dtype, .runs = std::move(runs)}));
}

MetaTensor itemOf(OpCall& op, const Container::Run& run, DType dtype) {
  if (!run.sizes) throw UnknownRank(dtype, "the items' rank is not known, or not the same for all");
  Dims sizes = *run.sizes;
  for (SymInt& size : sizes)
    if (size.isSameAs(Container::kVaries)) size = dataSize(op, "a size of an item of a sequence");
  return newTensor(op, sizes, dtype);
}

/// From the start. `slack` is 1 where the place after the last item is one too.
SymInt positionIn(OpCall& op, const Container& sequence, int64_t slack) {
  const SymInt length = sequence.length();
  const SymInt given = op.isNone("position") ? length - 1 + slack : integerOf(op, "position");
  op.require((given >= -length) & (given < length + slack), "{} is no position among {} items", given, length);
  return select(given < 0, given + length, given);
}

/// The runs before the position, and from it on. Absent if it cannot be told which run it falls in.
std::optional<std::pair<Runs, Runs>> cutRuns(OpCall& op, const Runs& runs, SymInt position, int64_t slack) {
  for (auto run = runs.begin(); run != runs.end(); position -= run->count, ++run) {
    if (!op.proves((position >= 0) & (position < run->count + slack))) continue;
    std::pair<Runs, Runs> parts{{runs.begin(), run + 1}, {run, runs.end()}};
    parts.first.back().count = position;
    parts.second.front().count -= position;
    return parts;
  }
  return std::nullopt;
}

/// Where sizes alone say which of a few runs the position falls in, a formula chooses among them.
Container::Run chooseRun(OpCall& op, const Runs& runs, SymInt position) {
  constexpr size_t kMostChoices = 8;
  Container::Run chosen = blendRuns(op.env(), runs);
  if (!chosen.sizes || runs.size() > kMostChoices || op.env().dependsOnData(position)) return chosen;
  for (size_t dim = 0; dim < chosen.sizes->size(); ++dim) {
    if (llvm::any_of(runs, [&](const auto& run) { return (*run.sizes)[dim].isSameAs(Container::kVaries); })) continue;
    SymInt size = (*runs.front().sizes)[dim];
    SymInt start = 0;
    for (const Container::Run& run : runs)
      size = select(position >= std::exchange(start, start + run.count), (*run.sizes)[dim], size);
    (*chosen.sizes)[dim] = size;
  }
  return chosen;
}

void sequenceAt(OpCall& op) {
  const Container& sequence = sequenceArgument(op);
  const SymInt position = positionIn(op, sequence, 0);
  const auto parts = cutRuns(op, sequence.runs, position, 0);
  op.returns(itemOf(op, parts ? parts->second.front() : chooseRun(op, sequence.runs, position), sequence.dtype));
}

void sequenceInsert(OpCall& op) {
  const Container& sequence = sequenceArgument(op);
  const MetaTensor& tensor = op.tensor(1);
  op.require(tensor.dtype() == sequence.dtype, "dtypes differ: {} and {}", sequence.dtype, tensor.dtype());
  const SymInt position = positionIn(op, sequence, 1);
  const bool appends = op.proves(position == sequence.length());
  const auto parts = appends ? std::nullopt : cutRuns(op, sequence.runs, position, 1);
  Runs runs = parts ? parts->first : sequence.runs;
  runs.push_back({1, tensor.sizes()});
  if (parts) llvm::append_range(runs, parts->second);
  returnSequence(op, sequence.dtype, parts || appends ? runs : Runs{blendRuns(op.env(), runs)});
}

void sequenceErase(OpCall& op) {
  const Container& sequence = sequenceArgument(op);
  auto parts = cutRuns(op, sequence.runs, positionIn(op, sequence, 0), 0);
  if (!parts) parts = {{}, {blendRuns(op.env(), sequence.runs)}};
  parts->second.front().count -= 1;
  llvm::append_range(parts->first, parts->second);
  returnSequence(op, sequence.dtype, parts->first);
}

void sequenceConstruct(OpCall& op) {
  const TensorList items = op.tensors(0);
  op.require(!items.empty(), "it has no operand");
  Runs runs;
  for (const MetaTensor* item : items) {
    requireSameDType(op, *items[0], *item);
    runs.push_back({1, item->sizes()});
  }
  returnSequence(op, items[0]->dtype(), runs);
}

void splitToSequence(OpCall& op) {
  const MetaTensor& input = op.tensor(0);
  const int64_t axis = axisIn(op, op.integer("axis"), input.rank());
  const SymInt size = input.size(axis);
  const MetaTensor* split = op.optionalTensor("split");
  // The standard ignores `keepdims` beside any split, and the runtime only beside a list.
  const bool dropsAxis = (!split || split->rank() == 0) && !switchOf(op, "keepdims");
  Runs runs;
  auto add = [&](SymInt count, SymInt length) {
    Dims sizes = input.sizes();
    sizes[axis] = holdsRawData(op.env(), length) ? Container::kVaries : length;
    if (dropsAxis) sizes.eraseAt(axis);
    runs.push_back({count, sizes});
  };
  if (!split) {
    add(size, 1);
  } else if (split->rank() == 0) {
    const SymInt length = integerOf(op, "split");
    op.require(length >= 1, "parts cannot be {} long", length);
    if (dropsAxis) op.require(min(length, size) <= 1, "parts that are {} long cannot lose their axis", length);
    if (holdsRawData(op.env(), length)) {
      add(dataSize(op, "the number of parts", size), length);
    } else {
      add(floorDiv(size, length), length);
      add(min(mod(size, length), SymInt(1)), mod(size, length));
    }
  } else if (const std::optional<Elements> lengths = knownElements(*split)) {
    SymInt total = 0;
    for (const SymScalar& length : *lengths) {
      op.require(asInt(length) >= 0, "a part cannot be {} long", asInt(length));
      add(1, asInt(length));
      total += asInt(length);
    }
    op.requireEqual(total, size, "the sum of the lengths and the size");
  } else {
    add(split->numel(), Container::kVaries);
  }
  returnSequence(op, input.dtype(), runs);
}

void concatFromSequence(OpCall& op) {
  const Container& sequence = sequenceArgument(op);
  op.require(sequence.length() >= 1, "the sequence is empty");
  const std::optional<Dims> common = blendRuns(op.env(), sequence.runs).sizes;
  if (!common) throw UnknownRank(sequence.dtype, "the items' rank is not known, or not the same for all");
  const bool stacks = switchOf(op, "new_axis");
  const int64_t axis = axisIn(op, op.integer("axis"), std::ssize(*common) + (stacks ? 1 : 0));
  Dims sizes(common->size(), Container::kVaries);
  std::optional<SymInt> length = 0;
  for (const Container::Run& run : sequence.runs) {
    for (int64_t dim = 0; dim < std::ssize(sizes); ++dim) {
      const SymInt own = (*run.sizes)[dim];
      const bool varies = own.isSameAs(Container::kVaries);
      if (!stacks && dim == axis)
        length = length && !varies ? std::optional(*length + run.count * own) : std::nullopt;
      else if (!varies && sizes[dim].isSameAs(Container::kVaries) && op.proves(run.count >= 1))
        sizes[dim] = own;
      else if (!varies && !sizes[dim].isSameAs(Container::kVaries))
        op.require((run.count == 0) | (sizes[dim] == own), "the items' sizes differ: {} and {}", sizes[dim], own);
    }
  }
  for (size_t dim = 0; dim < sizes.size(); ++dim)
    if (sizes[dim].isSameAs(Container::kVaries)) sizes[dim] = (*common)[dim];
  if (stacks) sizes.insertAt(axis, 0);
  sizes[axis] = stacks ? sequence.length() : length.value_or(Container::kVaries);
  op.returns(itemOf(op, {1, sizes}, sequence.dtype));
}

void returnScalar(OpCall& op, const SymScalar& value, DType dtype) {
  const MetaTensor result = newTensor(op, {}, dtype);
  storeElements(result, {value});
  op.returns(result);
}

/// The reader gives the attribute `type` as `[dtype, whether it is a sequence]`.
void makeOptional(OpCall& op) {
  const Arg& input = op.arg(0);
  Container wrapped;
  if (input.isTensor()) {
    wrapped = {.dtype = input.tensor().dtype(), .isSequence = false, .runs = {{1, input.tensor().sizes()}}};
  } else if (!input.isNone()) {
    wrapped = input.container();
  } else {
    op.require(op.arg("type").isList() && op.arg("type").list().size() == 2, "it needs an input or a type");
    const std::span<const Arg> type = op.arg("type").list();
    wrapped = {.dtype = type[0].dtype(), .isSequence = type[1].symBool().isTrue(), .isPresent = false};
  }
  wrapped.isOptional = true;
  op.returns(shareContainer(op.env(), std::move(wrapped)));
}

void optionalGetElement(OpCall& op) {
  if (op.arg(0).isTensor()) return op.returns(op.tensor(0));
  Container content = op.arg(0).container();
  op.require(content.isPresent, "the optional is empty");
  if (!content.isSequence) return op.returns(itemOf(op, blendRuns(op.env(), content.runs), content.dtype));
  returnSequence(op, content.dtype, std::move(content.runs));
}

}  // namespace

void registerSequenceRules(RuleTable& rules) {
  rules.add("onnx.Identity.1", "(Any input) -> Any", [](OpCall& op) {
    if (op.arg(0).isTensor()) return op.returns(op.tensor(0));
    op.returns(std::make_shared<const Container>(op.arg(0).container()));
  });
  rules.add("onnx.SequenceEmpty.11", "(*, int dtype=1) -> Any",
            [](OpCall& op) { returnSequence(op, dtypeAttribute(op, "dtype"), {}); });
  rules.add("onnx.SequenceConstruct.11", "(Tensor[] inputs) -> Any", sequenceConstruct);
  rules.add("onnx.SequenceAt.11", "(Any input_sequence, Tensor position) -> Tensor", sequenceAt);
  rules.add("onnx.SequenceInsert.11", "(Any input_sequence, Tensor tensor, Tensor? position=None) -> Any",
            sequenceInsert);
  rules.add("onnx.SequenceErase.11", "(Any input_sequence, Tensor? position=None) -> Any", sequenceErase);
  rules.add("onnx.SequenceLength.11", "(Any input_sequence) -> Tensor",
            [](OpCall& op) { returnScalar(op, sequenceArgument(op).length(), DType::Int64); });
  rules.add("onnx.SplitToSequence.11", "(Tensor input, Tensor? split=None, *, int axis=0, int keepdims=1) -> Any",
            splitToSequence);
  rules.add("onnx.ConcatFromSequence.11", "(Any input_sequence, *, int axis, int new_axis=0) -> Tensor",
            concatFromSequence);
  rules.add("onnx.Optional.15", "(Any input=None, *, Any type=None) -> Any", makeOptional);
  rules.add("onnx.OptionalGetElement.15", "(Any input) -> Any", optionalGetElement);
  rules.add("onnx.OptionalHasElement.15", "(Any input=None) -> Tensor", [](OpCall& op) {
    const Arg& input = op.arg(0);
    returnScalar(op, input.isNone() || input.isTensor() ? input.isTensor() : input.container().isPresent, DType::Bool);
  });
}

}  // namespace metatrace::onnx
