#include "aten/pointwise/pointwise.h"

#include "aten/families.h"

namespace metatrace::aten {

void registerPointwiseRules(RuleTable& rules) {
  registerUnaryRules(rules);
  registerArithmeticRules(rules);
  registerBinaryFunctionRules(rules);
  registerLogicRules(rules);
  registerChoiceRules(rules);
  registerActivationRules(rules);
  registerDropoutRules(rules);
}

}  // namespace metatrace::aten
