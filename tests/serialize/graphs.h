#pragma once

// Graphs to save, and what a user sees of them.

#include "metatrace/graph/propagate.h"

namespace metatrace::test {

using GraphPointer = std::shared_ptr<const Graph>;
using Sizes = std::vector<std::string>;

/// Uses every field of Graph and every kind of argument. Its user inputs are `x: [n, 4]` and the integer `k`.
GraphPointer graphWithEverything(bool fitsVersion1 = false);

/// Saved and read back, with `sizes` given as for `--input`.
GraphPointer reloaded(const GraphPointer& graph, const Sizes& sizes = {});

Inference inferAt(const GraphPointer& graph, const Sizes& sizes = {});

/// The text and JSON of `dump` and `check`, or the error that they end in.
std::string everyReport(const GraphPointer& graph, const Sizes& sizes = {}, const std::string& module = {});

/// What `attempt` throws as an InputError. Empty if it throws nothing.
std::string refusalOf(const std::function<void()>& attempt);

}  // namespace metatrace::test
