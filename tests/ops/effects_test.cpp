#include "metatrace/ops/rule_table.h"

#include <doctest/doctest.h>

namespace metatrace::test {
namespace {

bool hasEffectsWith(std::string_view op, std::string_view parameter, const Arg& value) {
  const Rule& rule = *RuleTable::builtin().find(op);
  std::vector<Arg> args(rule.schema.parameters().size());
  args[rule.schema.find(parameter).value()] = value;
  return rule.mayHaveEffects(args);
}

}  // namespace

TEST_CASE("an operator that draws or updates statistics only in training has no effects outside it") {
  const Arg on{SymBool(true)};
  const Arg off{SymBool(false)};
  CHECK(hasEffectsWith("aten.batch_norm.default", "training", on));
  CHECK(!hasEffectsWith("aten.batch_norm.default", "training", off));
  CHECK(hasEffectsWith("aten.batch_norm.default", "training", Arg::ofValue(0)));
  CHECK(hasEffectsWith("aten.native_dropout.default", "train", Arg()));
  CHECK(!hasEffectsWith("aten.native_dropout.default", "train", off));
  CHECK(hasEffectsWith("aten.scaled_dot_product_attention.default", "dropout_p", Arg(SymFloat(0.1))));
  CHECK(!hasEffectsWith("aten.scaled_dot_product_attention.default", "dropout_p", Arg(SymFloat(0.0))));
  CHECK(!hasEffectsWith("aten.add.Tensor", "other", on));
}

}  // namespace metatrace::test
