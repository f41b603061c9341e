#pragma once

// Lets fmt print sizes, conditions, dtypes, devices and tensors with `{}`.

#include "metatrace/tensor/meta_tensor.h"

#include <fmt/core.h>

namespace metatrace::detail {

template <class T>
struct ToStringFormatter {
  constexpr auto parse(fmt::format_parse_context& context) { return context.begin(); }
  auto format(const T& value, fmt::format_context& context) const {
    // Not `format_to`, whose symbol in a fmt 9 that GCC built has another name than Clang gives it.
    auto out = context.out();
    for (const char letter : toString(value)) *out++ = letter;
    return out;
  }
};

}  // namespace metatrace::detail

#define METATRACE_FORMAT_WITH_TO_STRING(Type)                                                                          \
  template <>                                                                                                          \
  struct fmt::formatter<metatrace::Type> : metatrace::detail::ToStringFormatter<metatrace::Type> {}

METATRACE_FORMAT_WITH_TO_STRING(SymInt);
METATRACE_FORMAT_WITH_TO_STRING(SymBool);
METATRACE_FORMAT_WITH_TO_STRING(SymFloat);
METATRACE_FORMAT_WITH_TO_STRING(DType);
METATRACE_FORMAT_WITH_TO_STRING(Device);
METATRACE_FORMAT_WITH_TO_STRING(Dims);
METATRACE_FORMAT_WITH_TO_STRING(Ints);
METATRACE_FORMAT_WITH_TO_STRING(MetaTensor);

#undef METATRACE_FORMAT_WITH_TO_STRING
