#include "regions/call_builtin.h"

#include "metatrace/ops/op_call.h"

namespace metatrace {

Result callBuiltin(ShapeEnv& env, std::string_view op, std::initializer_list<Operand> args) {
  std::vector<Result> none;
  return OpCall(*RuleTable::builtin().find(op), env, {}, none).callAll(op, {args.begin(), args.size()}).at(0);
}

}  // namespace metatrace
