#include "aten/view/view.h"

#include "aten/families.h"
#include "traffic.h"

namespace metatrace::aten {

ViewRule::ViewRule(RuleTable& rules, std::string_view name, std::string_view parameters, ViewFunction function)
    : rules_(rules), name_(name), parameters_(parameters), function_(function),
      entry_(rules.add(name, schemaWith("Tensor(a)"),
                       [function](OpCall& op) { op.returns(function(op, op.tensor(0))); })) {}

ViewRule& ViewRule::inPlace(std::string_view name) {
  auto change = [function = function_](OpCall& op) {
    const MetaTensor& self = op.tensor(0);
    op.returns(self.changed(function(op, self).meta()));
  };
  rules_.add(name.empty() ? nameWith("_") : name, schemaWith("Tensor(a!)"), change).keepsData();
  return *this;
}

ViewRule& ViewRule::copying(std::string_view outOverload) {
  auto copy = [function = function_](OpCall& op) {
    op.returns(clone(op, function(op, resolved(op, op.tensor(0))), MemoryFormat::Contiguous));
  };
  rules_.add(nameWith("_copy"), schemaWith("Tensor"), copy).out(outOverload).traffic(gatheredBytes);
  return *this;
}

std::string ViewRule::nameWith(std::string_view suffix) const {
  return std::string(name_).insert(name_.rfind('.'), suffix);
}

std::string ViewRule::schemaWith(std::string_view tensorType) const {
  return fmt::format("({0} self{1}{2}) -> {0}", tensorType, parameters_.empty() ? "" : ", ", parameters_);
}

void registerViewRules(RuleTable& rules) {
  registerAxisRules(rules);
  registerConversionRules(rules);
  registerReinterpretRules(rules);
  registerReshapeRules(rules);
  registerSplitRules(rules);
  registerWindowRules(rules);
}

}  // namespace metatrace::aten
