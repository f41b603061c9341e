#pragma once

#include "metatrace/ops/rule_table.h"

namespace metatrace {

/// The arguments as the operator sees them under this thread's autocast mode. Any casts are kept in `arena`.
std::span<const Arg> applyAutocast(const Rule& rule, ShapeEnv& env, std::span<const Arg> args, ArgArena& arena);

}  // namespace metatrace
