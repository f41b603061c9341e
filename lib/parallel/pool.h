#pragma once

#include "metatrace/parallel/apply.h"

namespace metatrace::parallel {

/// Runs `task`, which must not throw, for 0 to `count`. No task waits for another to end before it starts.
/// A caller that only waits returns as soon as it is interrupted, so its task must own all that it uses.
void runTogether(size_t count, std::function<void(size_t)> task, Caller caller);

}  // namespace metatrace::parallel
