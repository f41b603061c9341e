#include "aten/families.h"

namespace metatrace::aten {

void registerConvolutionRules(RuleTable&) {}

}  // namespace metatrace::aten
