#include "onnx/values.h"

#include "metatrace/symbolic/substitution.h"
#include "metatrace/tensor/onnx_dtype.h"

#include <llvm/ADT/STLExtras.h>
#include <llvm/ADT/StringRef.h>

namespace metatrace::onnx {
namespace {

constexpr std::string_view kComputedSize = "a size that is computed from data";

SymInt readableSize(OpCall& op, SymInt size) {
  ShapeEnv& env = op.env();
  if (!holdsRawData(env, size)) return size;
  constexpr size_t kMostCandidates = 32;  // Most differ, and a proof that fails spends its whole budget.
  const size_t count = env.symbols().size();
  for (size_t i = count; i-- > count - std::min(count, kMostCandidates);)
    if (env.symbols()[i].origin.reason == kComputedSize && env.simplify(env.symbols()[i].value - size).isSameAs(0))
      return env.symbols()[i].value;
  const SymInt symbol = env.newUnbacked({.min = 0}, kComputedSize);
  env.assume(symbol == size, kComputedSize);
  return symbol;
}

TensorMeta contiguousMeta(OpCall& op, Dims sizes, DType dtype) {
  for (SymInt& size : sizes) {
    if (size.isInline() && size.inlineValue() >= 0) continue;
    op.require(size >= 0, "the result would have the negative size {}", size);
    size = readableSize(op, size);
  }
  Dims strides = contiguousStrides(sizes);
  return {.dtype = dtype, .sizes = std::move(sizes), .strides = std::move(strides)};
}

}  // namespace

bool holdsRawData(const ShapeEnv& env, SymInt value) {
  return env.dependsOnData(value) && llvm::any_of(freeSymbols(value), [&](SymInt symbol) {
           return env.asSymbol(symbol)->isUnbacked && !env.asSymbol(symbol)->range.min;
         });
}

MetaTensor newTensor(OpCall& op, Dims sizes, DType dtype) {
  TensorMeta meta = contiguousMeta(op, std::move(sizes), dtype);
  auto storage = std::make_shared<Storage>(op.env(), Device(), packedBytes(product(meta.sizes), dtype));
  return {std::move(meta), std::move(storage)};
}

MetaTensor newSameSizes(OpCall& op, const MetaTensor& tensor, std::optional<DType> dtype) {
  TensorMeta meta = tensor.meta();
  meta.dtype = dtype.value_or(meta.dtype);
  auto storage = std::make_shared<Storage>(op.env(), Device(), packedBytes(tensor.numel(), meta.dtype));
  return {std::move(meta), std::move(storage)};
}

MetaTensor reshaped(OpCall& op, const MetaTensor& tensor, Dims sizes) {
  return tensor.view(contiguousMeta(op, std::move(sizes), tensor.dtype()));
}

void likeInput(OpCall& op) { op.returns(newSameSizes(op, op.tensor(0))); }

SymInt dataSize(OpCall& op, std::string_view meaning, std::optional<SymInt> atMost) {
  if (atMost && op.proves(*atMost == 0)) return 0;
  // A symbol's range holds everywhere, so it must not rest on what a branch supposes.
  const SymInt size = op.env().newUnbacked({0, atMost ? atMost->constant() : std::nullopt}, meaning);
  if (atMost) op.env().assume(size <= *atMost, meaning);
  return size;
}

Dims dataSizes(OpCall& op, int64_t count, std::string_view meaning) {
  Dims sizes;
  for (int64_t dim = 0; dim < count; ++dim) sizes.push_back(dataSize(op, meaning));
  return sizes;
}

std::optional<Elements> knownElements(const MetaTensor& tensor) {
  if (tensor.numel().isSameAs(0)) return Elements();
  const Elements elements = storedElements(tensor);
  return !elements.empty() && tensor.numel().isSameAs(elements.size()) ? std::optional(elements) : std::nullopt;
}

SymBool hasNoElement(const Dims& sizes) {
  SymBool isEmpty = false;
  for (const SymInt size : sizes) isEmpty |= size == 0;
  return isEmpty;
}

bool isSmall(const Dims& sizes) {
  int64_t count = 1;
  for (const SymInt size : sizes)
    if (!size.isInline() || size.inlineValue() > kMostStoredElements ||
        (count *= size.inlineValue()) > kMostStoredElements)
      return false;
  return true;
}

void keepBounds(const MetaTensor& source, const MetaTensor& result) {
  if (!source.storage()->contents()) return;
  if (const std::optional<ElementBounds> bounds = boundsOf(source)) storeBounds(result, {*bounds});
}

Dims integersOf(OpCall& op, const MetaTensor& tensor) {
  op.require(isIntegerOrBool(tensor.dtype()), "it needs integers, not {}", tensor);
  Dims integers;
  if (const std::optional<Elements> elements = knownElements(tensor)) {
    for (const SymScalar& element : *elements) integers.push_back(asInt(element));
    return integers;
  }
  const std::optional<int64_t> count = op.env().simplify(tensor.numel()).constant();
  if (!count || *count > kMostStoredElements)
    op.unsupported(fmt::format("it needs each element of {}, whose number is not fixed or too large", tensor));
  const std::optional<ElementBounds> bounds = boundsOf(tensor);
  if (bounds && bounds->least.isSameAs(bounds->greatest)) return Dims(*count, bounds->least);

  std::vector<SymScalar> elements;
  for (int64_t i = 0; i < *count; ++i) {
    const SymInt datum = op.env().newUnbacked({}, "an element that depends on data");
    elements.push_back(tensor.dtype() == DType::Bool ? SymScalar(datum != 0) : SymScalar(datum));
    integers.push_back(asInt(elements.back()));
  }
  if (tensor.numel().isConstant()) storeElements(tensor, std::move(elements));  // Else only a branch fixes the count.
  return integers;
}

Dims integersOf(OpCall& op, ArgKey key) {
  const Arg& given = op.arg(key);
  if (given.isTensor()) return integersOf(op, given.tensor());
  return given.isNumber() ? Dims{given.symInt()} : op.symInts(key);
}

Dims integersOf(OpCall& op, ArgKey key, int64_t count) {
  if (op.arg(key).isTensor() && !op.tensor(key).numel().isConstant()) {
    const MetaTensor& list = op.tensor(key);
    op.require(list.numel() == count, "it needs {} integers, not {}", count, list);
    const MetaTensor settled = newTensor(op, {count}, list.dtype());
    keepBounds(list, settled);
    return integersOf(op, settled);
  }
  Dims integers = integersOf(op, key);
  op.require(std::ssize(integers) == count, "it needs {} integers, not {}", count, integers.size());
  return integers;
}

Dims shapeArgument(OpCall& op, ArgKey key, DType result) {
  if (op.arg(key).isTensor()) {
    const MetaTensor& list = op.tensor(key);
    op.require(list.rank() <= 1, "it needs a vector, not {}", list);
    if (!op.env().simplify(list.numel()).isConstant())
      throw UnknownRank(result, fmt::format("the rank hangs on {}", list.numel()));
    op.require(list.numel() <= kHighestRank, "a tensor cannot have more than 64 dimensions");
  }
  return integersOf(op, key);
}

SymInt integerOf(OpCall& op, ArgKey key) {
  if (op.arg(key).isTensor()) {
    const MetaTensor& tensor = op.tensor(key);
    op.require(tensor.numel() == 1, "it needs one element, not {}", tensor);
    if (isFloating(tensor.dtype())) {
      const std::optional<Elements> known = knownElements(tensor);
      return known ? trunc(asFloat(known->front())) : op.env().newUnbacked({}, "an element that depends on data");
    }
  }
  return integersOf(op, key, 1)[0];
}

std::optional<Ints> constantsOf(OpCall& op, ArgKey key) {
  if (op.arg(key).isTensor() && !knownElements(op.tensor(key))) return std::nullopt;
  Ints constants;
  for (const SymInt value : integersOf(op, key)) {
    const std::optional<int64_t> constant = op.env().simplify(value).constant();
    if (!constant) return std::nullopt;
    constants.push_back(*constant);
  }
  return constants;
}

std::optional<std::vector<SymFloat>> floatsOf(OpCall& op, ArgKey key) {
  std::vector<SymFloat> floats;
  const Arg& given = op.arg(key);
  if (given.isList())
    for (const Arg& item : given.list()) floats.push_back(item.symFloat());
  if (!given.isTensor()) return floats;
  const std::optional<Elements> elements = knownElements(given.tensor());
  if (!elements) return std::nullopt;
  for (const SymScalar& element : *elements) floats.push_back(asFloat(element));
  return floats;
}

int64_t axisIn(OpCall& op, int64_t axis, int64_t rank) {
  if (axis < -rank || axis >= rank) op.fail("axis {} is out of range for {} dimensions", axis, rank);
  return axis < 0 ? axis + rank : axis;
}

Ints axesIn(OpCall& op, Ints axes, int64_t rank) {
  for (int64_t& axis : axes) {
    axis = axisIn(op, axis, rank);
    if (llvm::find(llvm::make_range(axes.begin(), &axis), axis) != &axis) op.fail("axis {} is given twice", axis);
  }
  return axes;
}

void requireRank(OpCall& op, const MetaTensor& tensor, int64_t rank, std::string_view what) {
  if (tensor.rank() != rank) op.fail("{} must have {} dimensions, not {}", what, rank, tensor.rank());
}

void requireSameDType(OpCall& op, const MetaTensor& a, const MetaTensor& b) {
  if (a.dtype() != b.dtype()) op.fail("dtypes differ: {} and {}", a.dtype(), b.dtype());
}

DType dtypeAttribute(OpCall& op, ArgKey key, std::optional<DType> otherwise) {
  const int64_t number = op.optionalInteger(key).value_or(0);
  if (number == 0 && otherwise) return *otherwise;
  if (const std::optional<DType> dtype = dtypeOfOnnxNumber(number)) return *dtype;
  op.unsupported(fmt::format("the data type {} is not known", number));
}

bool switchOf(OpCall& op, ArgKey key) {
  const int64_t value = op.optionalInteger(key).value_or(0);
  if (value != 0 && value != 1) op.unsupported(fmt::format("an attribute that must be 0 or 1 is {}", value));
  return value == 1;
}

int64_t countOfDataAxes(OpCall& op) {
  const DType dtype = op.tensor(0).dtype();
  const int64_t count = std::ssize(shapeArgument(op, "axes", dtype));
  if (count > 1) throw UnknownRank(dtype, "the rank hangs on whether axes that are data repeat");
  op.require(count <= op.tensor(0).rank(), "there are more axes than dimensions");
  return count;
}

SymBool unless(OpCall& op, SymBool excuse, SymBool condition) {
  if (op.proves(condition)) return true;
  if (op.env().prove(excuse) == Truth::False) return condition;
  const SymBool either = excuse | condition;
  const FactScope scope(op.env(), excuse);
  return op.proves(condition) ? condition : either;
}

SymInt divideTowardZero(OpCall& op, SymInt a, SymInt b) {
  if (op.proves(((a >= 0) & (b > 0)) | ((a <= 0) & (b < 0)))) return floorDiv(a, b);
  return select(((a >= 0) & (b > 0)) | ((a <= 0) & (b < 0)), floorDiv(a, b), ceilDiv(a, b));
}

void addEach(RuleTable& rules, std::string_view names, std::string_view schema, const RuleFunction& function,
             std::string_view domain) {
  for (llvm::StringRef rest = names; !rest.empty(); rest = rest.split(' ').second)
    rules.add(std::string(domain) + "." + rest.split(' ').first.str(), schema, function);
}

}  // namespace metatrace::onnx
