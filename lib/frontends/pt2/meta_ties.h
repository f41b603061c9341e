#pragma once

#include "metatrace/graph/graph.h"

namespace metatrace::pt2 {

/// Gives one storage to parameters on the meta device that the nodes show to be tied, numbered after those in use.
/// Export reads a tied parameter under one of its names, so `lm_head.weight` is read where `wte` would read its own.
void tieMetaParameters(Graph& graph);

}  // namespace metatrace::pt2
