#pragma once

// The graph itself is streamed with simdjson's On Demand parser. Its small parts are parsed whole, with the helpers
// here. A missing field or a wrong type throws simdjson::simdjson_error, which `readProgram` turns into an InputError.

#include "metatrace/tensor/meta_tensor.h"

#include <simdjson.h>

namespace metatrace::pt2 {

using Json = simdjson::dom::element;

/// `text` is followed by kJsonPadding readable bytes. The result lasts until the parser is used again.
inline Json parseJson(simdjson::dom::parser& parser, std::string_view text) {
  return parser.parse(text.data(), text.size(), /*realloc_if_needed=*/false).value();
}

/// Empty if the field is absent or null.
inline std::optional<Json> optionalField(Json object, std::string_view key) {
  Json field;
  return object.get_object().value()[key].get(field) || field.is_null() ? std::nullopt : std::optional(field);
}

/// A union is an object with one key.
inline simdjson::dom::key_value_pair unionOf(Json json) {
  const simdjson::dom::object object = json.get_object();
  if (object.size() != 1) throw InputError("a union in the graph does not have exactly one key");
  return *object.begin();
}

/// These three take the schema's numbers, which are not c10's. Each throws Unsupported for one that is not known.
DType dtypeOf(int64_t number);
Layout layoutOf(int64_t number);
MemoryFormat memoryFormatOf(int64_t number);
Device deviceOf(std::string_view type, std::optional<int64_t> index);

/// "Infinity", "-Infinity" or "NaN".
double floatOf(std::string_view text);

}  // namespace metatrace::pt2
