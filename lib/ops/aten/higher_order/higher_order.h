#pragma once

// PyTorch's operators with subgraphs.

#include "metatrace/ops/region_call.h"

namespace metatrace::aten {

void registerCond(RuleTable& rules);
void registerRegionsThatRunOnce(RuleTable& rules);
void registerLoops(RuleTable& rules);
void registerWrappedCalls(RuleTable& rules);
void registerFlexAttention(RuleTable& rules);

}  // namespace metatrace::aten
