#include "aten/families.h"

namespace metatrace::aten {

void registerScalarRules(RuleTable&) {}

}  // namespace metatrace::aten
