#pragma once

#include "metatrace/symbolic/shape_env.h"

namespace metatrace {

/// The nodes that were current while a guard or a layout guard was recorded, with repeats. It has more than the guards'
/// origins: also a node that promoted another's layout guard, or whose guard went with a scope or is implied by others.
std::span<const uint32_t> guardingNodes(const ShapeEnv& env);

}  // namespace metatrace
