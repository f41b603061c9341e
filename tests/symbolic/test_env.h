#pragma once

#include "metatrace/symbolic/shape_env.h"

namespace metatrace::test {

/// An environment with the symbols that the tables use, and no examples:
/// `s0`, `s1`, `s2` >= 1; `h`, `w`, `n` >= 0; `x`, `y`, `z` of either sign; 0 <= `k` <= 7.
/// `given`, if any, is required.
inline ShapeEnv testEnv(std::string_view given = {}) {
  ShapeEnv env;
  for (const char* name : {"s0", "s1", "s2"}) env.newSymbol(name, {.min = 1});
  for (const char* name : {"h", "w", "n"}) env.newSymbol(name, {.min = 0});
  for (const char* name : {"x", "y", "z"}) env.newSymbol(name, {});
  env.newSymbol("k", {.min = 0, .max = 7});
  if (!given.empty()) env.require(env.parseCondition(given));
  return env;
}

/// The conditions, joined by semicolons.
inline std::string textOf(const std::vector<Guard>& guards) {
  std::string text;
  for (const Guard& guard : guards) text += (text.empty() ? "" : "; ") + toString(guard.condition);
  return text;
}

}  // namespace metatrace::test
