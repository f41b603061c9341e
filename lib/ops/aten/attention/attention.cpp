#include "aten/families.h"

namespace metatrace::aten {

void registerAttentionRules(RuleTable&) {}

}  // namespace metatrace::aten
