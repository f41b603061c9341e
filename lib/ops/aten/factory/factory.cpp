#include "aten/families.h"

namespace metatrace::aten {

void registerFactoryRules(RuleTable&) {}

}  // namespace metatrace::aten
