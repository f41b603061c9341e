#pragma once

#include "metatrace/ops/op_call.h"

namespace metatrace::aten {

/// `constant_pad_nd`. The amounts come in pairs, from the last dimension backwards, and a negative one crops.
MetaTensor constantPad(OpCall& op, const MetaTensor& self, const Dims& amounts);

void registerConvolveRules(RuleTable& rules);
void registerPaddingRules(RuleTable& rules);
void registerPatchRules(RuleTable& rules);
void registerShuffleRules(RuleTable& rules);

}  // namespace metatrace::aten
