#include "aten/families.h"

namespace metatrace::aten {

void registerReductionRules(RuleTable&) {}

}  // namespace metatrace::aten
