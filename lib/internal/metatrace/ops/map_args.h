#pragma once

#include "metatrace/ops/arg.h"

namespace metatrace {

/// A copy in the arena, with its lists and strings. `convert` gives what stands for each other item, in order.
template <class Convert>
std::span<const Arg> mapArgs(ArgArena& arena, std::span<const Arg> args, const Convert& convert) {
  const std::span<Arg> copies = arena.allocate(args.size());
  for (size_t i = 0; i < args.size(); ++i) {
    const Arg& arg = args[i];
    copies[i] = arg.isList()                      ? Arg::ofList(mapArgs(arena, arg.list(), convert))
                : arg.kind() == Arg::Kind::String ? Arg(arena.save(arg.string()))
                                                  : convert(arg);
  }
  return copies;
}

}  // namespace metatrace
