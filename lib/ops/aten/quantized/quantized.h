#pragma once

#include "metatrace/ops/op_call.h"

namespace metatrace::aten {

void registerDecomposedQuantizationRules(RuleTable& rules);
void registerFakeQuantizationRules(RuleTable& rules);
void registerPackedWeightRules(RuleTable& rules);

}  // namespace metatrace::aten
