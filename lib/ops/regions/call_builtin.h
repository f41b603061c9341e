#pragma once

#include "metatrace/ops/operand.h"

namespace metatrace {

/// The first result of a built-in operator, given its positional arguments.
Result callBuiltin(ShapeEnv& env, std::string_view op, std::initializer_list<Operand> args);

}  // namespace metatrace
