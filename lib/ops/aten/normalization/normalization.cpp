#include "aten/families.h"

namespace metatrace::aten {

void registerNormalizationRules(RuleTable&) {}

}  // namespace metatrace::aten
