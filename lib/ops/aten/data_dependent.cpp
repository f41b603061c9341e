#include "aten/data_dependent.h"

#include "metatrace/tensor/contents.h"

namespace metatrace::aten {
namespace {

Range rangeOf(DType dtype) {
  const int64_t bits = 8 * itemSize(dtype);
  if (dtype == DType::Bool) return {0, 1};
  if (dtype == DType::UInt64) return {.min = 0};
  if (bits == 64) return {};
  if (dtype == DType::UInt8 || dtype >= DType::UInt16) return {0, (int64_t{1} << bits) - 1};
  return {-(int64_t{1} << (bits - 1)), (int64_t{1} << (bits - 1)) - 1};
}

SymScalar newElement(OpCall& op, DType dtype) {
  constexpr std::string_view kMeaning = "the value of a tensor's element";
  if (isFloating(dtype)) return op.env().newUnbackedFloat(kMeaning);
  if (!isIntegerOrBool(dtype)) op.unsupported(fmt::format("it is a {} that depends on tensor data", dtype));
  const SymInt symbol = op.env().newUnbacked(rangeOf(dtype), kMeaning);
  return dtype == DType::Bool ? SymScalar(symbol == 1) : SymScalar(symbol);
}

}  // namespace

SymInt newBoundedSize(OpCall& op, SymInt most, std::string_view meaning) {
  if (op.proves(most == 0)) return 0;
  const SymInt size = op.env().newUnbacked({0, op.env().range(most).max}, meaning);
  op.env().assume(size <= most, meaning);
  return size;
}

SymInt countNonzero(OpCall& op, const MetaTensor& self) {
  if (const auto elements = elementsOf(self)) {
    SymInt count = 0;
    for (const SymScalar& element : *elements) count += asInt(asBool(element));
    return count;
  }
  if (const auto known = recallAnswer(self, DataQuestion::NonzeroCount)) return asInt(*known);
  const SymInt count = newBoundedSize(op, self.numel(), "the number of nonzero elements");
  rememberAnswer(self, DataQuestion::NonzeroCount, count);
  return count;
}

SymScalar itemOf(OpCall& op, const MetaTensor& self) {
  if (const auto elements = elementsOf(self); elements && !elements->empty()) return elements->front();
  if (const auto known = recallAnswer(self, DataQuestion::Item)) return *known;
  const SymScalar item = newElement(op, self.dtype());
  rememberAnswer(self, DataQuestion::Item, item);
  return item;
}

}  // namespace metatrace::aten
