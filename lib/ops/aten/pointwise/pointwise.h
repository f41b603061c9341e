#pragma once

#include "metatrace/ops/rule_table.h"

namespace metatrace::aten {

void registerUnaryRules(RuleTable& rules);
void registerArithmeticRules(RuleTable& rules);
void registerBinaryFunctionRules(RuleTable& rules);
void registerLogicRules(RuleTable& rules);
void registerChoiceRules(RuleTable& rules);
void registerActivationRules(RuleTable& rules);
void registerDropoutRules(RuleTable& rules);

}  // namespace metatrace::aten
