#include "aten/families.h"

namespace metatrace::aten {

void registerPointwiseRules(RuleTable&) {}

}  // namespace metatrace::aten
