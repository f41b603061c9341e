#include "aten/linalg/linalg.h"

#include "aten/families.h"

namespace metatrace::aten {

void registerLinalgRules(RuleTable& rules) {
  registerDistanceRules(rules);
  registerFactorizationRules(rules);
}

}  // namespace metatrace::aten
