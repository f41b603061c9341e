#include "formulas.h"

#include <fmt/core.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>

namespace metatrace::python {
namespace {

using namespace nb::literals;
using Bound = std::optional<int64_t>;

struct PySymbol : Symbol {
  ShapeEnv env;
};

std::optional<PySymInt> valueOf(const PySymbol& symbol) {
  return symbol.isFloat ? std::nullopt : std::optional(PySymInt{{symbol.value, symbol.env}});
}

void bindSymbol(nb::module_& module) {
  nb::class_<PySymbol>(module, "Symbol", "A symbol as it was declared. Guards may narrow its range.", nb::is_final())
      .def_prop_ro("name", [](const PySymbol& self) { return self.name; })
      .def_prop_ro("value", valueOf, "The symbol as a formula, or None if it names a float that depends on data.")
      .def_prop_ro("min", [](const PySymbol& self) { return self.range.min; })
      .def_prop_ro("max", [](const PySymbol& self) { return self.range.max; })
      .def_prop_ro("example", [](const PySymbol& self) { return self.example; })
      .def_prop_ro("depends_on_data", [](const PySymbol& self) { return self.isUnbacked; })
      .def_prop_ro("origin", [](const PySymbol& self) { return toText(self.origin.reason); })
      .def("__repr__",
           [](const PySymbol& self) { return fmt::format("<Symbol {}>", toString(self.range, self.name)); });
}

nb::typed<nb::dict, nb::str, PySymbol> symbolsOf(const ShapeEnv& env) {
  nb::dict symbols;
  for (const Symbol& symbol : env.symbols()) symbols[toText(symbol.name)] = PySymbol{symbol, env};
  return symbols;
}

PySymInt newSymbol(ShapeEnv& env, std::string name, Bound min, Bound max, Bound example) {
  if (example && (*example < min.value_or(*example) || *example > max.value_or(*example)))
    throw InputError(fmt::format("the example {} is outside the range {}", *example, toString(Range{min, max}, name)));
  return {{env.newSymbol(std::move(name), {min, max}, example), env}};
}

SymInt integerOf(const ShapeEnv& env, nb::handle value) { return FormulaReader(env).integer(value); }
SymBool conditionOf(const ShapeEnv& env, nb::handle value) { return FormulaReader(env).condition(value); }

std::optional<bool> prove(const ShapeEnv& env, const BoolObject& claim) {
  const Truth truth = env.prove(conditionOf(env, claim));
  return truth == Truth::Unknown ? std::nullopt : std::optional(truth == Truth::True);
}

bool decide(ShapeEnv& env, const BoolObject& object, const std::string& reason) {
  const SymBool condition = conditionOf(env, object);
  if (env.prove(condition) == Truth::Unknown && env.dependsOnData(condition))
    throw Unsupported(fmt::format("whether {} holds depends on data", toString(condition)));
  return env.decide(condition, reason);
}

nb::typed<nb::tuple, Bound, Bound> rangeOf(const ShapeEnv& env, const IntObject& value) {
  const Range range = env.range(integerOf(env, value));
  return nb::make_tuple(range.min, range.max);
}

std::string describe(const ShapeEnv& env) {
  std::string parts;
  auto add = [&](const std::string& part) { parts += (parts.empty() ? " " : ", ") + part; };
  for (const Symbol& symbol : env.symbols()) add(toString(symbol.range, symbol.name));
  for (const Guard& guard : env.guards()) add("guard " + toString(guard.condition));
  return "<ShapeEnv" + parts + ">";
}

}  // namespace

void bindShapeEnv(nb::module_& module) {
  bindSymbol(module);
  nb::class_<ShapeEnv>(module, "ShapeEnv", "Symbols, and what is known about them.")
      .def(
          "__init__",
          [](ShapeEnv* self, bool duckSizing, bool specializeZeroOne) {
            new (self) ShapeEnv({duckSizing, specializeZeroOne});
          },
          nb::kw_only(), "duck_sizing"_a = false, "specialize_zero_one"_a = false)
      .def("new_symbol", newSymbol, "name"_a, nb::kw_only(), "min"_a.none() = 0, "max"_a = nb::none(),
           "example"_a = nb::none(), "Declares a symbol. Bounds are inclusive, and None is infinite.")
      .def(
          "new_size", [](ShapeEnv& env, int64_t example) -> IntObject { return toPython(env.newSize(example), env); },
          "example"_a, "A size `s0`, `s1`, ... for a dimension of a real tensor, subject to the options.")
      .def(
          "new_unbacked",
          [](ShapeEnv& env, Bound min, Bound max) {
            return PySymInt{{env.newUnbacked({min, max}), env}};
          },
          nb::kw_only(), "min"_a.none() = 0, "max"_a = nb::none(),
          "A value `u0`, `u1`, ... that depends on tensor data.")
      .def(
          "parse",
          [](const ShapeEnv& env, const std::string& text) -> IntObject { return toPython(env.parse(text), env); },
          "text"_a, "Reads a Python expression over the symbols as an integer. No code is run.")
      .def(
          "parse_condition",
          [](const ShapeEnv& env, const std::string& text) {
            return PySymBool{{env.parseCondition(text), env}};
          },
          "text"_a)
      .def("prove", prove, "claim"_a, "True or False if that holds at every allowed size, else None. Records nothing.")
      .def(
          "require",
          [](ShapeEnv& env, const BoolObject& condition, const std::string& reason) {
            env.require(conditionOf(env, condition), reason);
          },
          "condition"_a, "reason"_a = "", "Records a guard unless it is proved. Raises ShapeError if it is refuted.")
      .def("decide", decide, "condition"_a, "reason"_a = "",
           "The proved answer, else the one at the example sizes, which is recorded as a guard.")
      .def(
          "specialize",
          [](ShapeEnv& env, const IntObject& value, const std::string& reason) {
            return env.specialize(integerOf(env, value), reason);
          },
          "value"_a, "reason"_a = "", "The value at the example sizes, which a guard then fixes.")
      .def(
          "assume", [](ShapeEnv& env, const BoolObject& fact) { env.assume(conditionOf(env, fact)); }, "fact"_a,
          "Records what is true by construction, such as `u0 <= s0`. It is no guard.")
      .def(
          "simplify",
          [](const ShapeEnv& env, const IntObject& value) -> IntObject {
            return toPython(env.simplify(integerOf(env, value)), env);
          },
          "value"_a, "The value under all that has been learned since it was built.")
      .def("range", rangeOf, "value"_a, "Inclusive bounds on the value, where None is infinite.")
      .def_prop_ro("symbols", symbolsOf)
      .def_prop_ro("guards", [](const ShapeEnv& env) { return conditionsOf(env.guards(), env); })
      .def_prop_ro("layout_guards", [](const ShapeEnv& env) { return conditionsOf(env.layoutGuards(), env); })
      .def_prop_ro("facts", [](const ShapeEnv& env) { return conditionsOf(env.facts(), env); })
      .def("__eq__", &ShapeEnv::isSameAs, nb::is_operator(), nb::sig("def __eq__(self, other: object, /) -> bool"))
      .def("__hash__", [](const ShapeEnv& env) { return std::hash<const void*>()(&env.context()); })
      .def("__repr__", describe);
}

}  // namespace metatrace::python
