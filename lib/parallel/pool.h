#pragma once

#include "metatrace/parallel/apply.h"

namespace metatrace::parallel {

/// Runs `task`, which must not throw, for 0 to `count`. No task waits for another to end before it starts.
void runTogether(size_t count, const std::function<void(size_t)>& task, Caller caller);

}  // namespace metatrace::parallel
