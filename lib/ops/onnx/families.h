#pragma once

// The rules of ONNX operators. A rule is named `domain.Operator.N`, with `onnx` for the default domain, and serves from
// operator set N until the next rule of that operator. Inputs are positional, attributes are keyword-only, and a rule
// returns every optional output. One whose number of outputs is open has the parameter `int outputs`.

#include "metatrace/ops/rule_table.h"

namespace metatrace::onnx {

void registerElementwiseRules(RuleTable& rules);
void registerCastRules(RuleTable& rules);
void registerFactoryRules(RuleTable& rules);
void registerReshapeRules(RuleTable& rules);
void registerSliceRules(RuleTable& rules);
void registerGatherRules(RuleTable& rules);
void registerReductionRules(RuleTable& rules);
void registerSequenceRules(RuleTable& rules);
void registerControlRules(RuleTable& rules);

void registerProductRules(RuleTable& rules);
void registerWindowRules(RuleTable& rules);
void registerImageRules(RuleTable& rules);
void registerNormalizationRules(RuleTable& rules);
void registerAttentionRules(RuleTable& rules);
void registerSignalRules(RuleTable& rules);

void registerMicrosoftRules(RuleTable& rules);

inline void registerAllRules(RuleTable& rules) {
  registerElementwiseRules(rules);
  registerCastRules(rules);
  registerFactoryRules(rules);
  registerReshapeRules(rules);
  registerSliceRules(rules);
  registerGatherRules(rules);
  registerReductionRules(rules);
  registerSequenceRules(rules);
  registerControlRules(rules);
  registerProductRules(rules);
  registerWindowRules(rules);
  registerImageRules(rules);
  registerNormalizationRules(rules);
  registerAttentionRules(rules);
  registerSignalRules(rules);
  registerMicrosoftRules(rules);
}

}  // namespace metatrace::onnx
