#pragma once

#include "metatrace/checkpoint/inspect.h"

namespace metatrace::checkpoint {

/// The containers and the types of keys in which they differ, around items that both have.
std::vector<KeyDifference> nestingDifferences(const Contents& first, const Contents& second);

}  // namespace metatrace::checkpoint
