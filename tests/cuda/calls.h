#pragma once

#include "double/double.h"

#include <string_view>

/// How often the driver function was called since the last reset.
inline size_t callsOf(std::string_view function) {
  size_t count = 0;
  for (std::string_view calls = doubleCalls(); calls.find(function) != std::string_view::npos; ++count)
    calls.remove_prefix(calls.find(function) + 1);
  return count;
}
