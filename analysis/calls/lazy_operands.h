#pragma once

// The dispatcher copies a conjugated or negated view before it calls most kernels.

#include "calls/outcomes.h"

namespace metatrace::analysis {

/// The operands that are copied if the call is one kernel. A trace has those copies as calls of their own.
InlineVector<const MetaTensor*> lazyOperandsOf(const CallRecord& call);

}  // namespace metatrace::analysis
