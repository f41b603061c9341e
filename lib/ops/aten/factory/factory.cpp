#include "aten/factory/factory.h"

#include "aten/families.h"

namespace metatrace::aten {

void registerFactoryRules(RuleTable& rules) {
  registerFilledRules(rules);
  registerSequenceRules(rules);
  registerRandomRules(rules);
}

}  // namespace metatrace::aten
