#include "aten/families.h"

namespace metatrace::aten {

void registerViewRules(RuleTable&) {}

}  // namespace metatrace::aten
