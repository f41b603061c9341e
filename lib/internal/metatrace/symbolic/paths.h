#pragma once

// Following code down both sides of its decisions, so that what it computes is exact at every size and needs no guard.

#include "metatrace/symbolic/shape_env.h"

#include <llvm/ADT/STLFunctionalExtras.h>

namespace metatrace {

constexpr size_t kMostPaths = 64;

/// Calls `run` once for each way that its `decide` and `decideLayout` calls can go, the example's first. Whatever it
/// records in `env` is forgotten. After each run `done` gets the condition under which that path is taken, and the
/// message of the `Error` that it threw, if it did. A path beyond `kMostPaths` gets a message without being run.
/// The conditions exclude each other, and together cover every size within the guards and the layout guards.
void forEachPath(ShapeEnv& env, llvm::function_ref<void()> run,
                 llvm::function_ref<void(SymBool condition, const std::optional<std::string>& failure)> done);

}  // namespace metatrace
