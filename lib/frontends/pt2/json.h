#pragma once

// The graph itself is streamed with simdjson's On Demand parser. Its small parts are parsed whole, with the helpers
// here. A missing field or a wrong type throws simdjson::simdjson_error, which `readProgram` turns into an InputError.

#include "metatrace/formats/zip.h"
#include "metatrace/support/errors.h"
#include "metatrace/support/text_map.h"

#include <simdjson.h>

#include <optional>

namespace metatrace::pt2 {

using Json = simdjson::dom::element;

/// `text` is followed by SIMDJSON_PADDING readable bytes. The result lasts until the parser is used again.
inline Json parseJson(simdjson::dom::parser& parser, std::string_view text) {
  return parser.parse(text.data(), text.size(), /*realloc_if_needed=*/false).value();
}

/// A TextMap's key for hundreds of bytes of JSON, where a CRC is several times as fast as `hashed`. A map takes only
/// one kind of key.
inline llvm::CachedHashStringRef hashedJson(std::string_view text) { return {text, crc32Of(text)}; }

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

/// The field, looked for from where the object was left, and then from its start. simdjson's own `[]` does the same,
/// but takes for granted that the text is well formed on its second pass.
inline simdjson::simdjson_result<simdjson::ondemand::value> at(simdjson::ondemand::object& json, std::string_view key) {
  auto field = json.find_field(key);
  if (field.error() != simdjson::NO_SUCH_FIELD) return field;
  json.reset().value();
  return json.find_field(key);
}

}  // namespace metatrace::pt2
