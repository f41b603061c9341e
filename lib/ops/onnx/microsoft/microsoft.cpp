#include "onnx/microsoft/microsoft.h"

#include "onnx/families.h"

namespace metatrace::onnx {

RuleTable::Entry microsoft::addRule(RuleTable& rules, std::string_view name, std::string_view schema,
                                    RuleFunction function) {
  return rules.add(fmt::format("com.microsoft.{}.1", name), schema, std::move(function));
}

void microsoft::requireAttentionBias(OpCall& op, const Dims& scores) {
  if (op.isNone("attention_bias")) return;
  const MetaTensor& bias = operandOfRank(op, "attention_bias", 4);
  for (const int dim : {0, 1, 2, 3})
    op.require(unless(op, dim < 2 ? bias.size(dim) == 1 : SymBool(false), bias.size(dim) == scores[dim]),
               "attention_bias {} does not fit the scores {}", bias.sizes(), scores);
}

Dims microsoft::channelsFirst(OpCall& op, Dims sizes) {
  if (sizes.size() < 3) op.fail("it needs 3 dimensions or more, not {}", sizes);
  sizes.insertAt(1, sizes.back());
  sizes.pop_back();
  return sizes;
}

Dims microsoft::channelsLast(Dims sizes) {
  sizes.push_back(sizes[1]);
  sizes.eraseAt(1);
  return sizes;
}

void registerMicrosoftRules(RuleTable& rules) {
  microsoft::registerMultiHeadRules(rules);
  microsoft::registerGroupedQueryRules(rules);
  microsoft::registerLinearAttentionRules(rules);
  microsoft::registerPositionRules(rules);
  microsoft::registerFusedRules(rules);
  microsoft::registerNormRules(rules);
  microsoft::registerQuantizedRules(rules);
  microsoft::registerWeightOnlyRules(rules);
}

}  // namespace metatrace::onnx
