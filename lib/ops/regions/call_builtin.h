#pragma once

#include "metatrace/ops/arg.h"

namespace metatrace {

/// The first result of a built-in operator, given its positional arguments.
Result callBuiltin(ShapeEnv& env, std::string_view op, std::initializer_list<Arg> args);

}  // namespace metatrace
