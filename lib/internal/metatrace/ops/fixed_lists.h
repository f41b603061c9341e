#pragma once

#include "metatrace/ops/schema.h"

namespace metatrace {

/// A lone item for a parameter such as `int[2]` stands for a list that repeats it. This gives that list, and any other
/// argument as it is, so that a node's arguments have one form whichever way the program wrote them.
inline Arg expandLoneItem(const Parameter& parameter, const Arg& arg, ArgArena& arena) {
  if (parameter.listLength == 0 || arg.isList() || arg.isNone()) return arg;
  const std::span<Arg> items = arena.allocate(parameter.listLength);
  for (Arg& item : items) item = arg;
  return Arg::ofList(items);
}

}  // namespace metatrace
