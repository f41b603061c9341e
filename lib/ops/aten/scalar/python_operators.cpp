// The arithmetic on sizes that exported graphs hold as nodes: `_operator.mul`, `torch.sym_max`, `math.trunc`.

#include "aten/scalar/scalar.h"
#include "metatrace/symbolic/parser.h"

namespace metatrace::aten {
namespace {

void apply(OpCall& op, const PythonFunction& function, bool divides) {
  SymScalar arguments[3];
  const size_t count = op.rule().schema.parameters().size();
  for (size_t i = 0; i < count; ++i) {
    if (op.arg(i).isTensor()) op.unsupported("an operand is a tensor");
    arguments[i] = op.arg(i).scalar();
  }
  if (divides) op.require(asBool(arguments[1]), "the divisor is zero");
  op.returns(function({arguments, count}));
}

void symSum(OpCall& op) { op.returns(sum(op.symInts(0))); }

}  // namespace

void registerPythonOperatorRules(RuleTable& rules) {
  auto add = [&](const std::string& name, std::string_view functionName) {
    constexpr std::string_view kSchemas[] = {"(Scalar a) -> Scalar", "(Scalar a, Scalar b) -> Scalar",
                                             "(Scalar b, Scalar t, Scalar f) -> Scalar"};
    const PythonFunction* function = findPythonFunction(functionName);
    const bool divides = functionName == "floordiv" || functionName == "truediv" || functionName == "mod";
    rules.add(name, kSchemas[function->fewestArguments - 1], [=](OpCall& op) { apply(op, *function, divides); });
  };
  for (const char* name : {"add", "sub", "mul", "floordiv", "truediv", "mod", "pow", "lshift", "rshift", "neg", "pos",
                           "abs", "eq",  "ne",  "lt",       "le",      "gt",  "ge",  "and_",   "or_",    "xor", "not_"})
    add(std::string("_operator.") + name, name);
  for (const char* name : {"floor", "ceil", "trunc", "sqrt"}) add(std::string("math.") + name, name);
  for (const char* name : {"min", "max", "int", "float", "ite", "sqrt"}) add(std::string("torch.sym_") + name, name);
  add("torch.sym_not", "not_");
  add("torch._sym_sqrt", "sqrt");
  add("builtins.round", "round");
  rules.add("torch.sym_sum", "(SymInt[] args) -> SymInt", symSum);
}

}  // namespace metatrace::aten
