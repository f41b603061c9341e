#include "aten/families.h"

namespace metatrace::aten {

void registerMatmulRules(RuleTable&) {}

}  // namespace metatrace::aten
