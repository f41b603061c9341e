#include "aten/convolution/convolution.h"

#include "aten/families.h"

namespace metatrace::aten {

void registerConvolutionRules(RuleTable& rules) {
  registerConvolveRules(rules);
  registerPaddingRules(rules);
  registerPatchRules(rules);
  registerShuffleRules(rules);
}

}  // namespace metatrace::aten
