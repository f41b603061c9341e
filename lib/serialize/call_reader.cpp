#include "call_reader.h"

#include "metatrace/symbolic/parser.h"
#include "metatrace/tensor/strides.h"

#include <fmt/core.h>
#include <simdjson.h>

#include <algorithm>
#include <cmath>

namespace metatrace {
namespace {

using simdjson::dom::element;
using simdjson::dom::element_type;
using simdjson::dom::object;

constexpr int64_t kHighestStorageNumber = int64_t{1} << 53;

template <class T>
T as(simdjson::simdjson_result<element> json, std::string_view what) {
  T value;
  if (const simdjson::error_code error = json.get(value))
    throw InputError(fmt::format("{} is {}", what, error == simdjson::NO_SUCH_FIELD ? "missing" : "of the wrong type"));
  return value;
}

template <class T>
T as(element json, std::string_view what) {
  return as<T>(simdjson::simdjson_result<element>(element(json)), what);
}

template <class T>
std::optional<T> optionalField(object json, std::string_view key) {
  const simdjson::simdjson_result<element> field = json[key];
  return field.error() || field.is_null() ? std::nullopt : std::optional(as<T>(field, key));
}

template <class T>
T named(std::optional<T> (*parse)(std::string_view), std::string_view name, std::string_view what) {
  if (const std::optional<T> value = parse(name)) return *value;
  throw InputError(fmt::format("'{}' is not a {}", name, what));
}

/// A misspelt key would otherwise leave its default in force.
void allowOnly(object json, std::initializer_list<std::string_view> keys, std::string_view what) {
  for (const auto field : json)
    if (std::find(keys.begin(), keys.end(), field.key) == keys.end())
      throw InputError(fmt::format("{} has no field '{}'", what, field.key));
}

double readReal(element json) {
  if (!json.is_string()) return as<double>(json, "a float");
  const std::string_view text = json.get_string().value_unsafe();
  if (text == "inf" || text == "-inf") return text == "inf" ? HUGE_VAL : -HUGE_VAL;
  if (text != "nan") throw InputError(fmt::format("'{}' is not a float", text));
  return NAN;
}

class Reader {
public:
  explicit Reader(CallRequest& request) : request_(request) {}

  void read(object json) {
    // Other keys are the caller's own, such as an id, but these two are slips.
    if (json["arg"].error() == simdjson::SUCCESS || json["kwarg"].error() == simdjson::SUCCESS)
      throw InputError("the arguments go in 'args' and 'kwargs'");
    request_.op = request_.arena.save(as<std::string_view>(json["op"], "op"));
    if (const auto symbols = optionalField<object>(json, "symbols"))
      for (const auto [name, range] : *symbols) declare(name, as<object>(range, name));
    if (const auto args = optionalField<simdjson::dom::array>(json, "args"))
      for (const element arg : *args) request_.args.push_back({{}, argument(arg)});
    if (const auto kwargs = optionalField<object>(json, "kwargs"))
      for (const auto [name, arg] : *kwargs) request_.args.push_back({request_.arena.save(name), argument(arg)});
  }

private:
  void declare(std::string_view name, object json) {
    const Range range{optionalField<int64_t>(json, "min"), optionalField<int64_t>(json, "max")};
    request_.env.newSymbol(std::string(name), range, optionalField<int64_t>(json, "example"));
  }

  /// A symbol that the request does not declare is a size: 0 or more, with no example.
  SymScalar formula(std::string_view text) {
    return parseExpression(text, [this](std::string_view name) -> SymScalar {
      const Symbol* symbol = request_.env.findSymbol(name);
      return symbol ? symbol->value : request_.env.newSymbol(std::string(name));
    });
  }

  SymInt size(element json, std::string_view what) {
    const SymInt value = json.is_string() ? asInt(formula(json.get_string().value_unsafe())) : as<int64_t>(json, what);
    if (!request_.env.tryRequire(value >= 0, "an input's metadata"))
      throw InputError(fmt::format("{} cannot be negative", what));
    return value;
  }

  Dims dims(simdjson::dom::array json, std::string_view what) {
    if (json.size() > kHighestRank) throw InputError("a tensor cannot have more than 64 dimensions");
    Dims result;
    for (const element item : json) result.push_back(size(item, what));
    return result;
  }

  MetaTensor tensor(object json) {
    allowOnly(json,
              {"dtype", "sizes", "strides", "offset", "device", "storage", "nbytes", "conj", "neg", "requires_grad"},
              "a tensor");
    TensorMeta meta{.dtype = named(parseDType, as<std::string_view>(json["dtype"], "dtype"), "dtype"),
                    .sizes = dims(as<simdjson::dom::array>(json["sizes"], "sizes"), "a size")};
    const auto strides = optionalField<simdjson::dom::array>(json, "strides");
    meta.strides = strides ? dims(*strides, "a stride") : contiguousStrides(meta.sizes);
    if (meta.strides.size() != meta.sizes.size()) throw InputError("sizes and strides differ in number");
    if (const auto offset = optionalField<element>(json, "offset")) meta.offset = size(*offset, "an offset");
    meta.isConj = optionalField<bool>(json, "conj").value_or(false);
    meta.isNeg = optionalField<bool>(json, "neg").value_or(false);
    meta.requiresGrad = optionalField<bool>(json, "requires_grad").value_or(false);

    const Device device = named(parseDevice, optionalField<std::string_view>(json, "device").value_or("cpu"), "device");
    const auto given = optionalField<element>(json, "nbytes");
    const SymInt nbytes = given ? size(*given, "nbytes") : extentInBytes(meta);
    auto storage = std::make_shared<Storage>(request_.env, device, nbytes);
    if (const auto number = optionalField<int64_t>(json, "storage")) {
      if (*number < 0 || *number > kHighestStorageNumber) throw InputError("storage must be a small integer");
      storage = request_.storages.try_emplace(*number, storage).first->second;
      if (storage->device() != device) throw InputError(fmt::format("storage {} is on two devices", *number));
      storage->growTo(nbytes);
    }
    return {std::move(meta), storage};
  }

  Arg tagged(object json) {
    if (json.size() != 1) throw InputError("an argument that is an object has exactly one key");
    const auto [tag, value] = *json.begin();
    if (tag == "tensor") return Arg(request_.arena.save(tensor(as<object>(value, tag))));
    if (tag == "float") return Arg(SymFloat(readReal(value)));
    if (tag == "complex") {
      const auto parts = as<simdjson::dom::array>(value, tag);
      if (parts.size() != 2) throw InputError("a complex number has two parts");
      return Arg(Complex{readReal(parts.at(0).value_unsafe()), readReal(parts.at(1).value_unsafe())});
    }
    const auto text = as<std::string_view>(value, tag);
    if (tag == "sym") return Arg::ofScalar(formula(text));
    if (tag == "dtype") return Arg(named(parseDType, text, "dtype"));
    if (tag == "device") return Arg(named(parseDevice, text, "device"));
    if (tag == "layout") return Arg(named(parseLayout, text, "layout"));
    if (tag == "memory_format") return Arg(named(parseMemoryFormat, text, "memory format"));
    throw InputError(fmt::format("'{}' is not a kind of argument", tag));
  }

  Arg argument(element json) {
    switch (json.type()) {
    case element_type::NULL_VALUE: return {};
    case element_type::BOOL: return Arg(SymBool(json.get_bool().value_unsafe()));
    case element_type::DOUBLE: return Arg(SymFloat(json.get_double().value_unsafe()));
    case element_type::STRING: return Arg(request_.arena.save(json.get_string().value_unsafe()));
    case element_type::OBJECT: return tagged(json.get_object().value_unsafe());
    case element_type::ARRAY: {
      std::vector<Arg> items;
      for (const element item : as<simdjson::dom::array>(json, "a list")) items.push_back(argument(item));
      return Arg::ofList(request_.arena.save(items));
    }
    case element_type::UINT64: throw Unsupported("an integer argument is beyond 2**63 - 1");
    default: return Arg(SymInt(as<int64_t>(json, "an integer")));
    }
  }

  CallRequest& request_;
};

}  // namespace

CallRequest readCallRequest(std::string_view line) {
  simdjson::dom::parser parser;
  element json;
  if (const simdjson::error_code error = parser.parse(line.data(), line.size()).get(json))
    throw InputError(fmt::format("it is not JSON: {}", simdjson::error_message(error)));
  CallRequest request;
  Reader(request).read(as<object>(json, "the request"));
  return request;
}

}  // namespace metatrace
