#include "onnx/folding.h"

#include <cmath>

namespace metatrace::onnx {
namespace {

/// Enough for the pads of a tensor of any rank. More would be slow, and are no shape.
constexpr int64_t kMostFormulas = 2 * kHighestRank;

bool isFormula(const SymScalar& value) {
  const auto* real = std::get_if<SymFloat>(&value);
  return real ? !real->constant() : !asInt(value).isConstant();
}

std::optional<SymScalar> convertToInteger(OpCall& op, SymInt value, DType dtype) {
  if (dtype == DType::Int64) return value;
  const bool isSigned = name(dtype).starts_with("int");
  const int64_t bits = std::min<int64_t>(packedBits(dtype), 63);
  const int64_t greatest = INT64_MAX >> (isSigned ? 64 - bits : 63 - bits);
  const SymBool fits = (value >= (isSigned ? -greatest - 1 : 0)) & (value <= greatest);
  if (op.proves(fits)) return value;
  if (bits < 32 || value.isConstant() || holdsRawData(op.env(), value)) return std::nullopt;
  return prefer(op, fits, "the number fits its dtype") ? std::optional(value) : std::nullopt;
}

}  // namespace

std::optional<SymScalar> convertElement(OpCall& op, const SymScalar& value, DType dtype) {
  if (dtype == DType::Bool) return asBool(value);
  if (dtype == DType::Float64) return asFloat(value);
  if (dtype == DType::Float32) return f32(asFloat(value));
  if (!isInteger(dtype)) return std::nullopt;
  const auto* real = std::get_if<SymFloat>(&value);
  if (real && !(std::fabs(real->constant().value_or(0)) < 0x1p63)) return std::nullopt;
  return convertToInteger(op, real ? trunc(*real) : asInt(value), dtype);
}

void fillElements(OpCall& op, const MetaTensor& result,
                  llvm::function_ref<std::optional<SymScalar>(const Ints& position)> compute) {
  if (!isSmall(result.sizes()) || result.numel().isSameAs(0)) return;
  std::vector<SymScalar> elements;
  elements.reserve(result.numel().inlineValue());
  Ints position(result.rank(), 0);
  while (std::ssize(elements) < result.numel().inlineValue()) {
    try {
      std::optional<SymScalar> element = compute(position);
      if (element) element = convertElement(op, *element, result.dtype());
      if (!element || (result.numel().inlineValue() > kMostFormulas && isFormula(*element))) return;
      elements.push_back(*element);
    } catch (const Error&) {
      return;  // It overflows or is not finite, which is no error at run time.
    }
    for (size_t dim = position.size(); dim-- > 0 && ++position[dim] == result.sizes()[dim].inlineValue();)
      position[dim] = 0;
  }
  storeElements(result, std::move(elements));
}

const SymScalar& elementAt(const MetaTensor& tensor, const Ints& position) {
  int64_t index = 0;
  for (int64_t dim = 0; dim < tensor.rank(); ++dim) {
    const int64_t size = tensor.size(dim).inlineValue();
    index = index * size + (size == 1 ? 0 : position[position.size() - tensor.rank() + dim]);
  }
  const Elements elements = storedElements(tensor);
  if (index < 0 || index >= std::ssize(elements)) throw Unsupported("the tensor has no such element");
  return elements[index];
}

void pickElements(OpCall& op, const MetaTensor& source, const MetaTensor& result,
                  llvm::function_ref<void(Ints& position)> from) {
  if (source.numel().isSameAs(0) || !knownElements(source)) return;
  fillElements(op, result, [&](Ints position) {
    from(position);
    return elementAt(source, position);
  });
}

}  // namespace metatrace::onnx
