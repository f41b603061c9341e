#pragma once

#include "metatrace/graph/propagate.h"

#include <map>

namespace metatrace::analysis {

/// A file exported on the meta device does not say which parameters are tied. But export reads a tied parameter under
/// one of its names, so `lm_head.weight` is read where `wte` would read its own. This maps each such unread parameter
/// to the one that is read in its place. It is evidence for a checkpoint's keys, and no proof of shared memory.
std::map<ValueId, ValueId> standInsForUnread(const Inference& inference);

}  // namespace metatrace::analysis
