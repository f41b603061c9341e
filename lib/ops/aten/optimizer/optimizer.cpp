#include "aten/optimizer/optimizer.h"

#include "aten/families.h"

namespace metatrace::aten {

void registerOptimizerRules(RuleTable& rules) {
  registerForeachRules(rules);
  registerFusedStepRules(rules);
  registerLossScalingRules(rules);
}

}  // namespace metatrace::aten
