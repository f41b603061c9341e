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

/// The families that nearly every model uses.
inline void registerCommonRules(RuleTable& rules) {
  registerAttentionRules(rules);
  registerConvolutionRules(rules);
  registerFactoryRules(rules);
  registerHigherOrderRules(rules);
  registerIndexingRules(rules);
  registerMatmulRules(rules);
  registerNormalizationRules(rules);
  registerPointwiseRules(rules);
  registerPoolingRules(rules);
  registerReductionRules(rules);
  registerScalarRules(rules);
  registerViewRules(rules);
}

/// The others, which a model that uses none does not wait for. They may look up common rules while they are registered.
inline void registerRareRules(RuleTable& rules) {
  registerCollectiveRules(rules);
  registerLinalgRules(rules);
  registerOptimizerRules(rules);
  registerQuantizedRules(rules);
  registerSpectralRules(rules);
}

}  // namespace metatrace::aten
