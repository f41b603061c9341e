#include "aten/families.h"

namespace metatrace::aten {

void registerPoolingRules(RuleTable&) {}

}  // namespace metatrace::aten
