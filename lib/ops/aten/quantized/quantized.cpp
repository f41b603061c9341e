#include "aten/quantized/quantized.h"

#include "aten/families.h"

namespace metatrace::aten {

void registerQuantizedRules(RuleTable& rules) {
  registerDecomposedQuantizationRules(rules);
  registerFakeQuantizationRules(rules);
  registerPackedWeightRules(rules);
}

}  // namespace metatrace::aten
