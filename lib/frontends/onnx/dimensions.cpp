#include "onnx/dimensions.h"

#include "metatrace/symbolic/parser.h"
#include "metatrace/symbolic/substitution.h"
#include "metatrace/tensor/format.h"
#include "metatrace/tensor/onnx_dtype.h"
#include "metatrace/tensor/strides.h"

#include <llvm/ADT/STLExtras.h>
#include <llvm/ADT/StringExtras.h>

namespace metatrace::onnx {
namespace {

/// A longer text is a name, whatever it looks like.
constexpr size_t kLongestExpression = 1000;

bool isWord(Bytes text) {
  return llvm::all_of(text, [](char c) { return llvm::isAlnum(c) || c == '_'; });
}

bool isNegative(llvm::StringRef text) { return text.consume_front("-") && llvm::all_of(text, llvm::isDigit); }

/// Tools write these for a size that they do not know, so two of them are not one size.
bool isPlaceholder(Bytes text) {
  return text.empty() || text == "?" || text == "*" || text == "None" || isNegative(text);
}

std::optional<int64_t> literalIn(const DimensionMessage& dimension) {
  int64_t value = dimension.value;
  if (value < 0 && llvm::StringRef(dimension.name).getAsInteger(10, value)) return std::nullopt;
  return value >= 0 ? std::optional(value) : std::nullopt;
}

std::string subjectOf(Bytes input, size_t position) { return fmt::format("dimension {} of {}", position, input); }

}  // namespace

std::string symbolFor(std::string_view name) {
  const bool looksUnbacked = name.size() > 1 && name[0] == 'u' && llvm::all_of(name.substr(1), llvm::isDigit);
  if (isSymbolName(name) && !looksUnbacked && !name.ends_with('_')) return std::string(name);
  std::string symbol;
  for (const char c : name) {
    if (llvm::isAlpha(c) || (llvm::isDigit(c) && !symbol.empty()))
      symbol += c;
    else
      symbol += c == '_' ? "__" : fmt::format("_{:02x}", static_cast<unsigned char>(c));
  }
  return symbol + "_";
}

std::string nameBehind(std::string_view symbol) {
  llvm::StringRef rest = symbol;
  if (!rest.consume_back("_")) return rest.str();
  std::string name;
  while (!rest.empty()) {
    const size_t length = rest.take_front(2) == "__" ? 2 : rest[0] == '_' && rest.size() >= 3 ? 3 : 1;
    name += length == 3 ? static_cast<char>(llvm::hexFromNibbles(rest[1], rest[2])) : rest[0];
    rest = rest.drop_front(length);
  }
  return name;
}

TensorRecord contiguousRecord(DType dtype, const Dims& sizes) {
  if (sizes.size() > kHighestRank) throw InputError("a tensor cannot have more than 64 dimensions");
  return {{.dtype = dtype, .sizes = sizes, .strides = contiguousStrides(sizes)}, Device()};
}

/// Plain names go first, since an expression may use one that a later input has.
Dimensions::Dimensions(GraphBuilder& builder, std::span<const Bytes> inputs) : builder_(builder) {
  for (const Bytes input : inputs) {
    const ByteList dimensions = typeOfValue(input).dimensions.value_or(ByteList());
    for (size_t position = 0; position < dimensions.size(); ++position) {
      const DimensionMessage dimension = decodeDimension(dimensions[position]);
      if (literalIn(dimension) || isPlaceholder(dimension.name) || !isWord(dimension.name) ||
          byText_.count(dimension.name))
        continue;
      byText_[dimension.name] = builder.env().newSymbol(symbolFor(dimension.name), {.min = 0}, std::nullopt,
                                                        {.reason = subjectOf(nameOfValue(input), position)});
    }
  }
}

std::optional<SymInt> Dimensions::parse(Bytes text) const {
  if (text.size() > kLongestExpression) return std::nullopt;
  try {
    // Exporters print with SymPy, in which `/` is exact and two functions have capitals.
    std::string python(text);
    for (const char* function : {"Max(", "Min("})
      for (size_t at = python.find(function); at != std::string::npos; at = python.find(function, at + 1))
        if (at == 0 || !isWord(python.substr(at - 1, 1))) python[at] = 'm';
    const SymScalar value = parseExpression(python, [&](std::string_view name) -> SymScalar {
      const Symbol* symbol = builder_.env().findSymbol(symbolFor(name));
      if (!symbol && name.ends_with('_')) symbol = builder_.env().findSymbol(name);
      if (!symbol || symbol->isUnbacked) throw InputError("no such size");
      return symbol->value;
    });
    return std::holds_alternative<SymInt>(value) ? std::optional(std::get<SymInt>(value)) : std::nullopt;
  } catch (const Error&) {
    return std::nullopt;
  }
}

/// `past + 1` or `2*n`, where no input has the name by itself. Without spaces, `layer-1` is rather a name.
std::optional<SymInt> Dimensions::declareInside(Bytes text, const std::string& subject) {
  if (text.size() > kLongestExpression || text.find_first_of(" +*") == Bytes::npos) return std::nullopt;
  ShapeEnv trial;
  try {
    const SymScalar value = parseExpression(text, [&](std::string_view name) -> SymScalar {
      const Symbol* symbol = trial.findSymbol(symbolFor(name));
      return symbol ? symbol->value : trial.newSymbol(symbolFor(name));
    });
    const std::optional<Affine> affine = asAffine(asInt(value));
    if (!affine || affine->scale < 1 || trial.symbols().size() != 1 || !isWord(nameBehind(trial.symbols()[0].name)))
      return std::nullopt;
    const int64_t least = *max(ceilDiv(-SymInt(affine->offset), affine->scale), SymInt(0)).constant();
    const std::string reason = fmt::format("in {}, which is {}", subject, text);
    return builder_.env().newSymbol(trial.symbols()[0].name, {.min = least}, std::nullopt, {.reason = reason}) *
               affine->scale +
           affine->offset;
  } catch (const Error&) {
    return std::nullopt;
  }
}

SymInt Dimensions::inputSize(const DimensionMessage& dimension, Bytes input, size_t position) {
  if (const std::optional<int64_t> value = literalIn(dimension)) return *value;
  const std::string subject = subjectOf(input, position);
  if (isPlaceholder(dimension.name)) {
    std::string name = fmt::format("{}_dim{}", input, position);
    for (size_t number = builder_.env().symbols().size(); !isSymbolName(name) || builder_.env().findSymbol(name);
         ++number)
      name = fmt::format("s{}", number);
    return builder_.env().newSymbol(name, {.min = 0}, std::nullopt, {.reason = subject});
  }
  if (const auto known = byText_.find(dimension.name); known != byText_.end()) return known->second;
  std::optional<SymInt> size = parse(dimension.name);
  if (size && !builder_.env().proves(*size >= 0)) builder_.addCheck(*size >= 0, {.reason = subject + " is a size"});
  if (!size) size = declareInside(dimension.name, subject);
  if (!size)
    size = builder_.env().newSymbol(symbolFor(dimension.name), {.min = 0}, std::nullopt,
                                    {.reason = fmt::format("{}, named '{}'", subject, dimension.name)});
  return byText_[dimension.name] = *size;
}

std::optional<Record> Dimensions::ofInput(Bytes input) {
  const TypeMessage type = typeOfValue(input);
  const std::optional<DType> dtype = dtypeOfOnnxNumber(type.elementType);
  if (!dtype) return std::nullopt;
  TypeRecord record{*dtype, std::nullopt, type.isSequence, type.isOptional};
  if (!type.dimensions) return record;
  if (type.dimensions->size() > kHighestRank) throw InputError("a tensor cannot have more than 64 dimensions");
  record.sizes.emplace();
  for (const Bytes bytes : *type.dimensions) {
    // The items of a sequence may each have another size under one name.
    const DimensionMessage dimension = decodeDimension(bytes);
    record.sizes->push_back(type.isSequence ? literalIn(dimension).value_or(Container::kVaries)
                                            : inputSize(dimension, nameOfValue(input), record.sizes->size()));
  }
  return type.isSequence || type.isOptional ? Record(record) : Record(contiguousRecord(*dtype, *record.sizes));
}

std::optional<Record> Dimensions::ofResult(const TypeMessage& type) {
  const std::optional<DType> dtype = dtypeOfOnnxNumber(type.elementType);
  if (!dtype || type.isSequence || type.isOptional) return std::nullopt;
  if (!type.dimensions) return TypeRecord{*dtype};
  if (type.dimensions->size() > kHighestRank) throw InputError("a tensor cannot have more than 64 dimensions");
  constexpr std::string_view kMeaning = "a size that the model declares and does not explain";
  Dims sizes;
  for (const Bytes bytes : *type.dimensions) {
    const DimensionMessage dimension = decodeDimension(bytes);
    if (const std::optional<int64_t> value = literalIn(dimension)) {
      sizes.push_back(*value);
    } else if (isPlaceholder(dimension.name)) {
      sizes.push_back(Container::kVaries);
    } else if (const auto known = byText_.find(dimension.name); known != byText_.end()) {
      sizes.push_back(known->second);
    } else {
      const std::optional<SymInt> size =
          isWord(dimension.name) && !builder_.env().findSymbol(dimension.name) ? std::nullopt : parse(dimension.name);
      sizes.push_back(byText_[dimension.name] = size ? *size : builder_.env().newUnbacked({.min = 0}, kMeaning));
    }
  }
  if (llvm::any_of(sizes, [](SymInt size) { return size.isSameAs(Container::kVaries); }))
    return TypeRecord{*dtype, sizes};
  try {
    return contiguousRecord(*dtype, sizes);
  } catch (const ShapeError&) {
    return std::nullopt;  // Its strides overflow.
  }
}

}  // namespace metatrace::onnx
