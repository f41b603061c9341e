#include "value_reader.h"

#include "metatrace/symbolic/parser.h"
#include "metatrace/tensor/strides.h"

#include <cmath>

namespace metatrace {

using namespace json;

std::optional<double> parseNonFinite(std::string_view text) {
  if (text == "inf" || text == "-inf") return text == "inf" ? HUGE_VAL : -HUGE_VAL;
  return text == "nan" ? std::optional<double>(NAN) : std::nullopt;
}

static double readReal(Element json) {
  if (json.is_string()) return named(parseNonFinite, as<std::string_view>(json, "a float"), "float");
  return as<double>(json, "a float");
}

SymScalar ValueReader::formula(std::string_view text) {
  return parseExpression(text, [this](std::string_view name) { return resolve(name); });
}

int64_t ValueReader::integerSize(Element json, std::string_view what) { return as<int64_t>(json, what); }
DType ValueReader::dtypeNamed(std::string_view name) { return named(parseDType, name, "dtype"); }
Device ValueReader::deviceNamed(std::string_view name) { return named(parseDevice, name, "device"); }

SymInt ValueReader::size(Element json, std::string_view what) {
  const SymInt value = json.is_string() ? asInt(formula(as<std::string_view>(json, what))) : integerSize(json, what);
  if (!admitSize(value)) throw InputError(fmt::format("{} cannot be negative", what));
  return value;
}

Dims ValueReader::dims(Array json, std::string_view what) {
  if (json.size() > kHighestRank) throw InputError("a tensor cannot have more than 64 dimensions");
  Dims result;
  for (const Element item : json) result.push_back(size(item, what));
  return result;
}

TensorRecord ValueReader::tensorRecord(Object json) {
  TensorMeta meta{.dtype = dtypeNamed(field<std::string_view>(json, "dtype")),
                  .sizes = dims(field<Array>(json, "sizes"), "a size")};
  const auto strides = optionalField<Array>(json, "strides");
  meta.strides = strides ? dims(*strides, "a stride") : contiguousStrides(meta.sizes);
  if (meta.strides.size() != meta.sizes.size()) throw InputError("sizes and strides differ in number");
  if (const auto offset = optionalField<Element>(json, "offset")) meta.offset = size(*offset, "an offset");
  meta.isConj = flag(json, "conj");
  meta.isNeg = flag(json, "neg");
  meta.requiresGrad = flag(json, "requires_grad");
  const std::string_view device = optionalField<std::string_view>(json, "device").value_or("cpu");
  return {std::move(meta), deviceNamed(device)};
}

Arg ValueReader::tagged(std::string_view tag, Element value) {
  if (tag == "float") return Arg(SymFloat(readReal(value)));
  if (tag == "complex") {
    const auto parts = as<Array>(value, tag);
    if (parts.size() != 2) throw InputError("a complex number has two parts");
    return Arg(Complex{readReal(parts.at(0).value_unsafe()), readReal(parts.at(1).value_unsafe())});
  }
  auto text = [&] { return as<std::string_view>(value, tag); };
  if (tag == "sym") return Arg::ofScalar(formula(text()));
  if (tag == "dtype") return Arg(dtypeNamed(text()));
  if (tag == "device") return Arg(deviceNamed(text()));
  if (tag == "layout") return Arg(named(parseLayout, text(), "layout"));
  if (tag == "memory_format") return Arg(named(parseMemoryFormat, text(), "memory format"));
  throw InputError(fmt::format("'{}' is not a kind of argument", tag));
}

std::span<const Arg> ValueReader::arguments(Array json) {
  size_t count = 0;  // `Array::size` stops counting at 2**24 - 1.
  for (auto item = json.begin(); item != json.end(); ++item) ++count;
  const std::span<Arg> items = arena_.allocate(count);
  auto next = items.begin();
  for (const Element item : json) *next++ = argument(item);
  return items;
}

Arg ValueReader::argument(Element json) {
  using Type = simdjson::dom::element_type;
  switch (json.type()) {
  case Type::NULL_VALUE: return {};
  case Type::BOOL: return Arg(SymBool(json.get_bool().value_unsafe()));
  case Type::DOUBLE: return Arg(SymFloat(json.get_double().value_unsafe()));
  case Type::STRING: return Arg(arena_.save(json.get_string().value_unsafe()));
  case Type::ARRAY: return Arg::ofList(arguments(json.get_array().value_unsafe()));
  case Type::OBJECT: {
    const Object object = json.get_object().value_unsafe();
    if (object.size() != 1) throw InputError("an argument that is an object has exactly one key");
    return tagged(object.begin().key(), object.begin().value());
  }
  case Type::UINT64: throw Unsupported("an integer argument is beyond 2**63 - 1");
  default: return Arg(SymInt(as<int64_t>(json, "an integer")));
  }
}

}  // namespace metatrace
