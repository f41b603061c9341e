#include "regions/call_builtin.h"

#include "metatrace/ops/rule_table.h"

namespace metatrace {

Result callBuiltin(ShapeEnv& env, std::string_view op, std::initializer_list<Arg> args) {
  const Rule& rule = *RuleTable::builtin().find(op);
  std::vector<NamedArg> given;
  for (const Arg& arg : args) given.push_back({{}, arg});
  std::vector<Arg> bound(rule.schema.parameters().size());
  rule.schema.bind(given, bound);
  std::vector<Result> results;
  applyRule(rule, env, bound, results);
  return results.at(0);
}

}  // namespace metatrace
