#pragma once

// Plain Python objects, with the annotations that the stub shows for them.

#include <nanobind/nanobind.h>

#include <string_view>

namespace metatrace::python {

namespace nb = nanobind;

/// Declares a type that holds any object but None, and that the stub shows as `annotation`.
// NOLINTBEGIN(bugprone-macro-parentheses): a class's name cannot stand in any.
#define METATRACE_ANNOTATED(Type, annotation)                                                                          \
  class Type : public nb::object {                                                                                     \
  public:                                                                                                              \
    static constexpr auto Name = nb::detail::const_name(annotation);                                                   \
    using nb::object::object;                                                                                          \
    Type(nb::object value) : nb::object(std::move(value)) {}                                                           \
    static bool check_(nb::handle) { return true; }                                                                    \
  }
// NOLINTEND(bugprone-macro-parentheses)

METATRACE_ANNOTATED(AnyObject, "typing.Any");

template <class Item>
using TupleOf = nb::typed<nb::tuple, Item, nb::ellipsis>;

/// Bytes that are not UTF-8, which a damaged file may hold, become U+FFFD.
inline nb::str toText(std::string_view text) {
  PyObject* result = PyUnicode_DecodeUTF8(text.data(), static_cast<Py_ssize_t>(text.size()), "replace");
  if (!result) throw nb::python_error();
  return nb::steal<nb::str>(result);
}

inline std::string_view viewOf(const nb::bytes& bytes) { return {bytes.c_str(), bytes.size()}; }

/// A tuple of `convert(item)` for each item.
template <class Items, class Convert>
nb::tuple toTuple(const Items& items, const Convert& convert) {
  auto tuple = nb::steal<nb::tuple>(PyTuple_New(std::distance(items.begin(), items.end())));
  Py_ssize_t index = 0;
  for (const auto& item : items) PyTuple_SetItem(tuple.ptr(), index++, nb::cast(convert(item)).release().ptr());
  return tuple;
}

}  // namespace metatrace::python
