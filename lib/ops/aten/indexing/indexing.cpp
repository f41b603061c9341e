#include "aten/families.h"

namespace metatrace::aten {

void registerIndexingRules(RuleTable&) {}

}  // namespace metatrace::aten
