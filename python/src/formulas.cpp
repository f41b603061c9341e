// `SymInt`, `SymBool` and `SymFloat`. Their operators are those that parsed formulas use.

#include "formulas.h"

#include "metatrace/symbolic/evaluate.h"
#include "metatrace/symbolic/parser.h"

#include <fmt/core.h>

namespace metatrace::python {
namespace {

using Names = std::initializer_list<std::string_view>;

constexpr std::string_view kInt = "int | SymInt";
constexpr std::string_view kFloat = "float | SymFloat";
constexpr std::string_view kNumber = "float | SymInt | SymFloat";

/// A condition stays a SymBool when it is constant, since `~True` is -2.
nb::object toResult(const SymScalar& value, const ShapeEnv& env) {
  return std::holds_alternative<SymBool>(value) ? nb::cast(PySymBool{{value, env}}) : toPython(value, env);
}

template <class Body>
void addMethod(nb::handle type, std::string_view name, std::string_view signature, Body body) {
  const std::string method = fmt::format("__{}__", name);
  const std::string text = fmt::format("def {}{}", method, signature);
  nb::cpp_function_def(body, nb::scope(type), nb::name(method.c_str()), nb::is_method(), nb::is_operator(),
                       nb::sig(text.c_str()));
}

void addUnary(nb::handle type, std::string_view name, std::string_view function, std::string_view result) {
  addMethod(type, name, fmt::format("(self) -> {}", result),
            [apply = findPythonFunction(function)](const Formula& self) {
              return toResult((*apply)({&self.value, 1}), self.env);
            });
}

void addBinary(nb::handle type, std::string_view name, const PythonFunction* apply, bool isReflected,
               std::string_view operand, std::string_view result) {
  auto body = [apply, isReflected](const Formula& self, nb::handle other) {
    const std::optional<SymScalar> value = FormulaReader(self.env).tryScalar(other);
    if (!value) throw nb::next_overload();
    const SymScalar operands[] = {isReflected ? *value : self.value, isReflected ? self.value : *value};
    return toResult((*apply)(operands), self.env);
  };
  addMethod(type, name, fmt::format("(self, other: {}, /) -> {}", operand, result), body);
}

/// Each with its reflected form. `functions` are named as in the `operator` module.
void addArithmetic(nb::handle type, Names functions, std::string_view operand, std::string_view result) {
  for (const std::string_view function : functions) {
    const std::string name(function.substr(0, function.find('_')));
    addBinary(type, name, findPythonFunction(function), false, operand, result);
    addBinary(type, "r" + name, findPythonFunction(function), true, operand, result);
  }
}

/// The node's address, so that a hash never costs a proof.
size_t hashOf(const Formula& formula) {
  return std::visit([](auto value) { return std::hash<const void*>()(value.node()); }, formula.value);
}

void addEquality(nb::handle type) {
  for (const std::string_view name : {"eq", "ne"})
    addBinary(type, name, findPythonFunction(name), false, "object", "typing.Any");
  addMethod(type, "hash", "(self) -> int", hashOf);
}

void addNumberMethods(nb::handle type, std::string_view own) {
  addEquality(type);
  for (const std::string_view name : {"lt", "le", "gt", "ge"})
    addBinary(type, name, findPythonFunction(name), false, kNumber, "SymBool");
  for (const std::string_view name : {"neg", "pos", "abs"}) addUnary(type, name, name, own);
  for (const std::string_view name : {"floor", "ceil", "trunc", "round"}) addUnary(type, name, name, kInt);
  addArithmetic(type, {"truediv"}, kNumber, kFloat);
}

bool provedTruth(const Formula& self) {
  const SymBool condition = asBool(self.value);
  const Truth truth = self.env.prove(condition);
  if (truth != Truth::Unknown) return truth == Truth::True;
  throw Unsupported(fmt::format("whether {} holds is not known for all sizes: use ShapeEnv.prove to ask, or "
                                "ShapeEnv.require or ShapeEnv.decide to record a guard",
                                toString(condition)));
}

int64_t provedValue(const Formula& self) {
  const Range range = self.env.range(self.env.simplify(asInt(self.value)));
  if (range.min && range.min == range.max) return *range.min;
  throw Unsupported(fmt::format("{} has no single value: use evaluate() to get it at given sizes, or "
                                "ShapeEnv.specialize to fix it with a guard",
                                toString(self.value)));
}

SymScalar valueAt(const Formula& self, const nb::kwargs& sizes) {
  Bindings bindings;
  for (const auto [name, size] : sizes) {
    const std::optional<int64_t> constant = FormulaReader().integer(size).constant();
    if (!constant) throw nb::type_error("a formula is evaluated at plain integers");
    bindings[nb::str(name).c_str()] = *constant;
  }
  return std::visit([&](auto value) -> SymScalar { return evaluate(value, bindings); }, self.value);
}

template <class Class>
nb::object addClass(nb::module_& module, const char* name, const char* doc, std::string_view plainType) {
  const std::string signature = fmt::format("def evaluate(self, /, **sizes: int) -> {}", plainType);
  return nb::class_<Class, Formula>(module, name, doc, nb::is_final())
      .def(
          "evaluate",
          [](const Formula& self, const nb::kwargs& sizes) { return toPython(valueAt(self, sizes), self.env); },
          nb::sig(signature.c_str()), "The value where each symbol has the given size. Guards are not checked.");
}

}  // namespace

void bindFormulas(nb::module_& module) {
  nb::class_<Formula>(module, "Formula", "An immutable formula over the symbols of one ShapeEnv.")
      .def_prop_ro("env", [](const Formula& self) { return self.env; })
      .def("__repr__", [](const Formula& self) { return toText(toString(self.value)); })
      .def("__bool__", provedTruth)
      .def("__copy__", [](nb::handle self) { return nb::borrow<AnyObject>(self); })
      .def("__deepcopy__", [](nb::handle self, nb::handle) { return nb::borrow<AnyObject>(self); });

  const nb::object integer = addClass<PySymInt>(module, "SymInt", "An integer that depends on symbols.", "int");
  addNumberMethods(integer, kInt);
  addArithmetic(integer, {"add", "sub", "mul", "pow", "floordiv", "mod", "lshift", "rshift"}, kInt, kInt);
  addArithmetic(integer, {"add", "sub", "mul", "pow"}, kFloat, kFloat);
  addMethod(integer, "index", "(self) -> int", provedValue);
  addMethod(integer, "int", "(self) -> int", provedValue);

  const nb::object real = addClass<PySymFloat>(module, "SymFloat", "A float that depends on symbols.", "float");
  addNumberMethods(real, kFloat);
  addArithmetic(real, {"add", "sub", "mul", "pow"}, kNumber, kFloat);

  const nb::object truth =
      addClass<PySymBool>(module, "SymBool", "A condition on symbols. Combine with `&`, `|`, `^` and `~`.", "bool");
  addEquality(truth);
  addArithmetic(truth, {"and_", "or_", "xor"}, "bool | SymBool", "SymBool");
  addUnary(truth, "invert", "not_", "SymBool");
}

}  // namespace metatrace::python
