#pragma once

#include "metatrace/ops/rule_table.h"

namespace metatrace::aten {

void registerFilledRules(RuleTable& rules);
void registerSequenceRules(RuleTable& rules);
void registerRandomRules(RuleTable& rules);

}  // namespace metatrace::aten
