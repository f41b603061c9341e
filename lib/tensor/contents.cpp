#include "metatrace/tensor/contents.h"

#include "metatrace/tensor/strides.h"

#include <cmath>

namespace metatrace {

struct Contents {
  struct Answer {
    DataQuestion question;
    TensorMeta subject;
    SymScalar value;
  };

  /// The storage repeats `first, first + 1, ...` in rows of that length.
  struct Positions {
    SymInt first, length;
  };

  DType dtype = DType::Int64;
  /// By position in the storage. Empty if they are not known.
  std::vector<SymScalar> elements;
  std::vector<ElementBounds> bounds;
  std::optional<Positions> positions;
  std::vector<Answer> answers;
};

namespace {

Contents& contentsOf(const MetaTensor& tensor) {
  std::shared_ptr<Contents>& contents = tensor.storage()->contents();
  if (!contents) contents = std::make_shared<Contents>();
  return *contents;
}

/// The storage positions of the elements in row-major order, if they are fixed numbers below the limit.
std::optional<std::vector<size_t>> positionsOf(const MetaTensor& tensor) {
  auto isNear = [](SymInt position) { return ((position >= 0) & (position < kMostKnownElements)).isTrue(); };
  if (!canHoldElements(tensor) || tensor.isNeg() || !tensor.offset().isInline() || !isNear(tensor.offset()))
    return std::nullopt;
  if (tensor.numel().isSameAs(0)) return std::vector<size_t>();
  std::vector<size_t> positions{static_cast<size_t>(tensor.offset().inlineValue())};
  for (int64_t dim = 0; dim < tensor.rank(); ++dim) {
    if (tensor.size(dim).isSameAs(1)) continue;
    if (!tensor.stride(dim).isInline() || !isNear(tensor.stride(dim))) return std::nullopt;
    std::vector<size_t> next;
    for (const size_t start : positions)
      for (int64_t i = 0; i < tensor.size(dim).inlineValue(); ++i)
        next.push_back(start + i * tensor.stride(dim).inlineValue());
    positions = std::move(next);
  }
  return positions;
}

/// Empty where the conversion would wrap, or round in a way that no formula follows.
std::optional<SymScalar> convert(const ShapeEnv& env, const SymScalar& value, DType dtype) {
  if (dtype == DType::Bool) return asBool(value);
  if (dtype == DType::Float64) return asFloat(value);
  if (dtype == DType::Float32) return f32(asFloat(value));
  if (dtype != DType::Int64 && dtype != DType::Int32) return std::nullopt;
  const auto* real = std::get_if<SymFloat>(&value);
  if (real && !(std::fabs(real->constant().value_or(0)) < 0x1p63)) return std::nullopt;
  const SymInt integer = real ? trunc(*real) : asInt(value);
  if (dtype == DType::Int32 && !env.proves((integer >= INT32_MIN) & (integer <= INT32_MAX))) return std::nullopt;
  return integer;
}

bool isSameView(const TensorMeta& a, const TensorMeta& b) {
  return a.dtype == b.dtype && a.isNeg == b.isNeg && a.offset.isSameAs(b.offset) &&
         areEqual(a.sizes, b.sizes).isTrue() && areEqual(a.strides, b.strides).isTrue();
}

}  // namespace

bool canHoldElements(const MetaTensor& tensor) {
  return tensor.numel().isInline() && tensor.numel().inlineValue() <= kMostKnownElements;
}

std::optional<std::vector<SymScalar>> elementsOf(const MetaTensor& tensor) {
  const Contents* contents = tensor.storage()->contents().get();
  if (!contents || contents->elements.empty() || contents->dtype != tensor.dtype()) return std::nullopt;
  const std::optional<std::vector<size_t>> positions = positionsOf(tensor);
  if (!positions) return std::nullopt;
  std::vector<SymScalar> elements;
  for (const size_t position : *positions) {
    if (position >= contents->elements.size()) return std::nullopt;
    elements.push_back(contents->elements[position]);
  }
  return elements;
}

void setElements(const MetaTensor& tensor, std::span<const SymScalar> elements) {
  const std::optional<std::vector<size_t>> positions = positionsOf(tensor);
  const ShapeEnv& env = tensor.storage()->env();
  if (!positions || positions->size() != elements.size() || !tensor.offset().isSameAs(0) ||
      !isNonOverlappingAndDense(env, tensor).isTrue())
    return;
  std::vector<SymScalar> stored(elements.size());
  for (size_t i = 0; i < elements.size(); ++i) {
    const std::optional<SymScalar> converted = convert(env, elements[i], tensor.dtype());
    if (!converted) return;
    stored[(*positions)[i]] = *converted;
  }
  Contents& contents = contentsOf(tensor);
  contents.dtype = tensor.dtype();
  contents.elements = std::move(stored);
}

std::span<const SymScalar> storedElements(const MetaTensor& tensor) {
  const Contents* contents = tensor.storage()->contents().get();
  return contents && contents->dtype == tensor.dtype() ? contents->elements : std::span<const SymScalar>();
}

void storeElements(const MetaTensor& tensor, std::vector<SymScalar> elements) {
  Contents& contents = contentsOf(tensor);
  contents.dtype = tensor.dtype();
  contents.elements = std::move(elements);
}

std::span<const ElementBounds> storedBounds(const MetaTensor& tensor) {
  const Contents* contents = tensor.storage()->contents().get();
  return contents ? contents->bounds : std::span<const ElementBounds>();
}

void storeBounds(const MetaTensor& tensor, std::vector<ElementBounds> bounds) {
  contentsOf(tensor).bounds = std::move(bounds);
}

std::optional<SymInt> firstPositionOf(const MetaTensor& tensor) {
  const Contents* contents = tensor.storage()->contents().get();
  if (!contents || !contents->positions || tensor.dtype() != DType::Int64 || tensor.isNeg() || tensor.rank() == 0)
    return std::nullopt;
  const auto [first, length] = *contents->positions;
  const ShapeEnv& env = tensor.storage()->env();
  if (!env.proves((tensor.stride(-1) == 1) | (tensor.size(-1) == 1)) ||
      !env.proves(tensor.offset() + tensor.size(-1) <= length))
    return std::nullopt;
  for (int64_t dim = 0; dim + 1 < tensor.rank(); ++dim) {
    const SymInt stride = tensor.stride(dim);
    if (!env.proves((tensor.size(dim) == 1) | (stride == 0) | (stride == length) | (stride == max(length, 1))))
      return std::nullopt;
  }
  return first + tensor.offset();
}

void setFirstPosition(const MetaTensor& tensor, SymInt first) {
  if (tensor.dtype() == DType::Int64 && tensor.rank() > 0 && tensor.storage()->env().proves(isContiguous(tensor)))
    contentsOf(tensor).positions = {first, tensor.size(-1)};
}

std::optional<ElementBounds> boundsOf(const MetaTensor& tensor) {
  if (!tensor.storage()->contents()) return std::nullopt;
  if (const std::optional<SymInt> first = firstPositionOf(tensor))
    return ElementBounds{*first, *first + tensor.size(-1) - 1};
  std::optional<ElementBounds> all;
  auto add = [&](ElementBounds next) {
    all = all ? ElementBounds{min(all->least, next.least), max(all->greatest, next.greatest)} : next;
  };
  for (const ElementBounds& each : storedBounds(tensor)) add(each);
  if (all) return all;
  const std::optional<std::vector<SymScalar>> viewed = elementsOf(tensor);
  // Only a tensor that fills its storage may have more elements than a view can carry.
  const bool isWhole = !viewed && tensor.hasCanonicalStrides() && !tensor.isNeg() &&
                       tensor.numel().isSameAs(storedElements(tensor).size());
  const std::span<const SymScalar> elements = viewed    ? std::span<const SymScalar>(*viewed)
                                              : isWhole ? storedElements(tensor)
                                                        : std::span<const SymScalar>();
  for (const SymScalar& element : elements) {
    if (const auto* real = std::get_if<SymFloat>(&element)) {
      const double value = real->constant().value_or(0.5);
      if (!(std::abs(value) < 0x1p53) || value != static_cast<double>(static_cast<int64_t>(value))) return std::nullopt;
      add({static_cast<int64_t>(value), static_cast<int64_t>(value)});
    } else if (elements.size() == 1 || asInt(element).isConstant()) {
      add({asInt(element), asInt(element)});
    } else {
      return std::nullopt;
    }
  }
  return all;
}

std::optional<SymScalar> recallAnswer(const MetaTensor& tensor, DataQuestion question) {
  if (const Contents* contents = tensor.storage()->contents().get())
    for (const Contents::Answer& answer : contents->answers)
      if (answer.question == question && isSameView(answer.subject, tensor.meta())) return answer.value;
  return std::nullopt;
}

void rememberAnswer(const MetaTensor& tensor, DataQuestion question, const SymScalar& answer) {
  constexpr size_t kMostAnswers = 256;  // Forgetting one only costs a new symbol, and keeps the search short.
  std::vector<Contents::Answer>& answers = contentsOf(tensor).answers;
  if (answers.size() == kMostAnswers) answers.clear();
  answers.push_back({question, tensor.meta(), answer});
}

}  // namespace metatrace
