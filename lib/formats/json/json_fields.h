#pragma once

// Typed access to parsed JSON. Each function throws InputError, with what is wrong in the words of `what` or the key.

#include "metatrace/support/errors.h"

#include <fmt/core.h>
#include <llvm/ADT/STLExtras.h>
#include <simdjson.h>

#include <algorithm>
#include <optional>

namespace metatrace::json {

using Array = simdjson::dom::array;
using Element = simdjson::dom::element;
using Object = simdjson::dom::object;

template <class T>
T as(Element json, std::string_view what) {
  T value;
  if (json.get(value) != simdjson::SUCCESS) throw InputError(fmt::format("{} is of the wrong type", what));
  return value;
}

template <class T>
T field(Object json, std::string_view key) {
  Element value;
  if (json[key].get(value) != simdjson::SUCCESS) throw InputError(fmt::format("{} is missing", key));
  return as<T>(value, key);
}

/// Empty if it is absent or null.
template <class T>
std::optional<T> optionalField(Object json, std::string_view key) {
  Element value;
  if (json[key].get(value) != simdjson::SUCCESS || value.is_null()) return std::nullopt;
  return as<T>(value, key);
}

inline bool flag(Object json, std::string_view key) { return optionalField<bool>(json, key).value_or(false); }

/// The enumerator that `parse` finds.
template <class T>
T named(std::optional<T> (*parse)(std::string_view), std::string_view name, std::string_view what) {
  if (const std::optional<T> value = parse(name)) return *value;
  throw InputError(fmt::format("'{}' is not a {}", name, what));
}

/// A misspelt key would otherwise leave its default in force.
inline void allowOnly(Object json, std::initializer_list<std::string_view> keys, std::string_view what) {
  for (const auto entry : json)
    if (!llvm::is_contained(keys, entry.key))
      throw InputError(fmt::format("{} cannot have the field '{}'", what, entry.key));
}

}  // namespace metatrace::json
