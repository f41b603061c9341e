#include "aten/matmul/matmul.h"

#include "aten/families.h"

namespace metatrace::aten {

void registerMatmulRules(RuleTable& rules) {
  registerBlasRules(rules);
  registerLinearRules(rules);
}

}  // namespace metatrace::aten
