#include "rules.h"

#include "metatrace/ops/op_call.h"
#include "tensor.h"

#include <nanobind/stl/string.h>

#include <map>

namespace metatrace::python {
namespace {

struct UserRule {
  std::string schema;
  nb::object function;
};

struct Registry {
  std::map<std::string, UserRule> rules;
  std::shared_ptr<const RuleTable> table;
};

/// It is never destroyed, since Python is gone by then.
Registry& registry() {
  static auto* const instance = new Registry;
  return *instance;
}

/// A tensor of fixed sizes may come from an environment of its own.
MetaTensor adopt(OpCall& op, const MetaTensor& tensor) {
  const bool isForeign = !tensor.storage()->env().isSameAs(op.env());
  if (isForeign && !tensor.storage()->nbytes().isConstant())
    throw InputError("its rule returns a tensor whose sizes belong to another ShapeEnv");
  TensorMeta meta = tensor.meta();
  meta.requiresGrad |= op.tracksGrad() && isInexact(meta.dtype);
  if (isForeign) return MetaTensor::strided(op.env(), std::move(meta), tensor.device());
  return meta.requiresGrad == tensor.requiresGrad() ? tensor : tensor.changed(std::move(meta));
}

void addResults(OpCall& op, nb::handle result) {
  if (result.is_none()) {
    op.returns(MetaTensor());
  } else if (nb::isinstance<MetaTensor>(result)) {
    op.returns(adopt(op, nb::cast<MetaTensor>(result)));
  } else if (nb::isinstance<nb::tuple>(result) || nb::isinstance<nb::list>(result)) {
    for (const nb::handle item : result) addResults(op, item);
  } else {
    op.returns(FormulaReader(op.env()).scalar(result));
  }
}

void runUserRule(OpCall& op, nb::handle function) {
  nb::list args;
  nb::dict keywords;
  const Schema& schema = op.rule().schema;
  for (size_t i = 0; i < schema.parameters().size(); ++i) {
    nb::object value = toPython(op.arg(i), op.env());
    if (schema.parameters()[i].isKeywordOnly)
      keywords[toText(schema.parameters()[i].name)] = value;
    else
      args.append(value);
  }
  const nb::object result = function(*args, **keywords);
  if (schema.returns() != "()") addResults(op, result);
}

void registerRule(const std::string& name, const std::string& schema, const AnyObject& function) {
  std::map<std::string, UserRule> rules = registry().rules;
  rules.insert_or_assign(name, UserRule{schema, function});
  auto table = std::make_shared<RuleTable>(RuleTable::withBuiltins());
  for (const auto& [op, rule] : rules) {
    table->remove(op);
    table->add(op, rule.schema, [body = rule.function](OpCall& call) { runUserRule(call, body); });
  }
  registry() = {std::move(rules), std::move(table)};
}

}  // namespace

std::shared_ptr<const RuleTable> registeredRules() { return registry().table; }

void bindRules(nb::module_& module) { module.def("register_rule", registerRule); }

}  // namespace metatrace::python
