#include "aten/higher_order/higher_order.h"

#include "aten/families.h"

namespace metatrace::aten {

void registerHigherOrderRules(RuleTable& rules) {
  registerCond(rules);
  registerRegionsThatRunOnce(rules);
  registerLoops(rules);
  registerWrappedCalls(rules);
  registerFlexAttention(rules);
}

}  // namespace metatrace::aten
