#pragma once

#include "metatrace/ops/rule_table.h"

namespace metatrace::aten {

/// The table must already hold the rules for single tensors.
void registerForeachRules(RuleTable& rules);
void registerFusedStepRules(RuleTable& rules);
void registerLossScalingRules(RuleTable& rules);

}  // namespace metatrace::aten
