#pragma once

// One folder for each family of ATen rules. Each is registered by name, since a linker may drop a static initialiser.

#include "metatrace/ops/rule_table.h"

namespace metatrace::aten {

void registerAttentionRules(RuleTable& rules);
void registerCollectiveRules(RuleTable& rules);
void registerConvolutionRules(RuleTable& rules);
void registerFactoryRules(RuleTable& rules);
void registerHigherOrderRules(RuleTable& rules);
void registerIndexingRules(RuleTable& rules);
void registerLinalgRules(RuleTable& rules);
void registerMatmulRules(RuleTable& rules);
void registerNormalizationRules(RuleTable& rules);
void registerOptimizerRules(RuleTable& rules);
void registerPointwiseRules(RuleTable& rules);
void registerPoolingRules(RuleTable& rules);
void registerQuantizedRules(RuleTable& rules);
void registerReductionRules(RuleTable& rules);
void registerScalarRules(RuleTable& rules);
void registerSpectralRules(RuleTable& rules);
void registerViewRules(RuleTable& rules);

inline void registerAllRules(RuleTable& rules) {
  registerAttentionRules(rules);
  registerCollectiveRules(rules);
  registerConvolutionRules(rules);
  registerFactoryRules(rules);
  registerHigherOrderRules(rules);
  registerIndexingRules(rules);
  registerLinalgRules(rules);
  registerMatmulRules(rules);
  registerNormalizationRules(rules);
  registerPointwiseRules(rules);
  registerPoolingRules(rules);
  registerQuantizedRules(rules);
  registerReductionRules(rules);
  registerScalarRules(rules);
  registerSpectralRules(rules);
  registerViewRules(rules);
  registerOptimizerRules(rules);  // Last, since its rules are made of the others.
}

}  // namespace metatrace::aten
