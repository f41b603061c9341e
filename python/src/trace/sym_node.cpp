// The node inside a `torch.SymInt`, `torch.SymBool` or `torch.SymFloat`. PyTorch calls these methods by name, from
// Python and from C++. They are no public interface of its.

#include "formulas.h"
#include "metatrace/symbolic/parser.h"
#include "trace/recording.h"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include <cmath>

namespace metatrace::python {
namespace {

using NodeRef = const SymNode&;

/// PyTorch's name for a method, and Python's for the function.
struct Method {
  const char* name;
  std::string_view function;
};

constexpr Method kUnary[] = {{"neg", "neg"},      {"pos", "pos"},      {"abs", "abs"},     {"ceil", "ceil"},
                             {"floor", "floor"},  {"trunc", "trunc"},  {"sym_int", "int"}, {"sym_float", "float"},
                             {"sym_not", "not_"}, {"sym_sqrt", "sqrt"}};
constexpr Method kBinary[] = {
    {"add", "add"},       {"sub", "sub"},         {"mul", "mul"},       {"eq", "eq"},
    {"ne", "ne"},         {"lt", "lt"},           {"le", "le"},         {"gt", "gt"},
    {"ge", "ge"},         {"sym_min", "min"},     {"sym_max", "max"},   {"sym_and", "and_"},
    {"sym_or", "or_"},    {"sym_xor", "xor"},     {"xor", "xor"},       {"bitwise_and", "and_"},
    {"pow", "pow"},       {"bitwise_or", "or_"},  {"float_pow", "pow"}, {"pow_by_natural", "pow"},
    {"lshift", "lshift"}, {"bitwise_xor", "xor"}, {"rshift", "rshift"}};
constexpr Method kDivisions[] = {{"floordiv", "floordiv"}, {"int_floordiv", "floordiv"}, {"mod", "mod"},
                                 {"truediv", "truediv"},   {"int_truediv", "truediv"},   {"float_truediv", "truediv"}};

/// Where Python's result has no formula, as with `2**n`, the operands are frozen.
SymNode compute(const PythonFunction& function, std::span<const SymNode* const> operands) {
  SymNode result{operands.front()->recording, {}};
  Recording& recording = *result.recording;
  recording.tracer();
  InlineVector<SymScalar, 3> values;
  for (const SymNode* operand : operands) {
    values.push_back(operand->value);
    result.isLayout |= operand->isLayout;
  }
  try {
    result.value = function(values);
  } catch (const Unsupported&) {
    for (SymScalar& value : values) {
      if (const auto* integer = std::get_if<SymInt>(&value)) value = SymInt(recording.freeze(*integer));
      if (const auto* truth = std::get_if<SymBool>(&value)) value = SymBool(recording.decide(*truth));
    }
    result.value = function(values);
  }
  return result;
}

void bindArithmetic(nb::class_<SymNode>& node) {
  for (const auto& [name, function] : kUnary)
    node.def(name, [found = findPythonFunction(function)](NodeRef a) { return compute(*found, {{&a}}); });
  for (const auto& [name, function] : kBinary)
    node.def(name, [found = findPythonFunction(function)](NodeRef a, NodeRef b) {
      return compute(*found, {{&a, &b}});
    });
  for (const auto& [name, function] : kDivisions)
    node.def(name, [found = findPythonFunction(function)](NodeRef a, NodeRef b) {
      if (!b.recording->require(asBool(b.value))) {
        PyErr_SetString(PyExc_ZeroDivisionError, "division by zero");
        throw nb::python_error();
      }
      return compute(*found, {{&a, &b}});
    });
  node.def("sym_ite",
           [](NodeRef a, NodeRef b, NodeRef c) {
             return compute(*findPythonFunction("ite"), {{&a, &b, &c}});
           })
      .def("sym_sum",
           [](NodeRef self, const std::vector<const SymNode*>& terms) {
             const SymNode zero{self.recording, SymInt(0)};
             std::vector<const SymNode*> operands{&zero, &zero};
             operands.insert(operands.end(), terms.begin(), terms.end());
             return compute(*findPythonFunction("add"), operands);
           })
      .def(
          "round",
          [](NodeRef a, std::optional<int> digits) {
            if (!digits) return compute(*findPythonFunction("round"), {{&a}});
            if (dependsOnData(a.recording->env(), a.value)) {
              const double scale = std::pow(10.0, *digits);
              return SymNode{a.recording, toFloat(round(asFloat(a.value) * scale)) / scale};
            }
            const nb::object rounded = nb::float_(a.recording->freeze(asFloat(a.value))).attr("__round__")(*digits);
            return SymNode{a.recording, SymFloat(nb::cast<double>(rounded))};
          },
          nb::arg("ndigits").none() = nb::none())
      .def("is_integer", [](NodeRef a) {
        return SymNode{a.recording, toFloat(floor(asFloat(a.value))) == asFloat(a.value)};
      });
}

/// Python's `if` gives no file, and PyTorch's C++ gives its own.
bool guardBool(NodeRef self, std::string_view file, int /*line*/) {
  Recording& recording = *self.recording;
  const SymBool condition = asBool(self.value);
  const bool picksOperators =
      self.isLayout || ((recording.isDecomposing || recording.areSizesSettled) && !file.empty());
  return picksOperators ? recording.choose(condition) : recording.decide(condition);
}

/// PyTorch asks this way where the `general` branch is right at every size, and the other one is a short cut.
bool guardOr(NodeRef self, std::string_view file, bool general) {
  const SymBool condition = asBool(self.value);
  auto isIn = [&](std::string_view name) { return file.find(name) != std::string_view::npos; };
  // Either attention kernel is right at every size.
  if (self.isLayout || isIn("sdp_utils")) return self.recording->choose(condition);
  // Its checks of broadcasting only skip a sum or an expansion over one element, which changes no layout.
  if (!isIn("ExpandUtils") && !isIn("input_metadata")) return self.recording->choose(condition, general);
  const Truth truth = self.recording->env().prove(condition);
  return truth == Truth::Unknown ? general : truth == Truth::True;
}

std::optional<int64_t> exampleOf(NodeRef self) {
  const auto* integer = std::get_if<SymInt>(&self.value);
  if (!integer || self.recording->env().dependsOnData(*integer)) return std::nullopt;
  return self.recording->env().example(*integer);
}

void bindQuestions(nb::class_<SymNode>& node) {
  using File = std::string_view;
  node.def("bool_", [](NodeRef self) { return guardBool(self, "", 0); })
      .def("guard_bool", guardBool)
      .def("guard_size_oblivious", guardBool)
      .def("guard_or_false", [](NodeRef self, File file, int) { return guardOr(self, file, false); })
      .def("guard_or_true", [](NodeRef self, File file, int) { return guardOr(self, file, true); })
      .def("statically_known_true",
           [](NodeRef self, File, int) { return self.recording->env().proves(asBool(self.value)); })
      .def("expect_true", [](NodeRef self, File, int) { return self.recording->require(asBool(self.value)); })
      .def("expect_size", [](NodeRef self, File, int) { return self.recording->require(asInt(self.value) >= 0); })
      .def("int_", [](NodeRef self) { return self.recording->freeze(asInt(self.value)); })
      .def("guard_int", [](NodeRef self, File, int) { return self.recording->freeze(asInt(self.value)); })
      .def("guard_float", [](NodeRef self, File, int) { return self.recording->freeze(asFloat(self.value)); })
      .def("maybe_as_int",
           [](NodeRef self) {
             const auto* integer = std::get_if<SymInt>(&self.value);
             return integer ? integer->constant() : std::nullopt;
           })
      .def("has_hint", [](NodeRef self) { return exampleOf(self).has_value(); })
      .def_prop_ro("hint", exampleOf);
}

}  // namespace

void bindSymNode(nb::module_& module) {
  nb::class_<SymNode> node(module, "SymNode");
  bindArithmetic(node);
  bindQuestions(node);
  node.def("is_int", [](NodeRef self) { return std::holds_alternative<SymInt>(self.value); })
      .def("is_bool", [](NodeRef self) { return std::holds_alternative<SymBool>(self.value); })
      .def("is_float", [](NodeRef self) { return std::holds_alternative<SymFloat>(self.value); })
      .def("wrap_int",
           [](NodeRef self, int64_t value) {
             return SymNode{self.recording, SymInt(value)};
           })
      .def("wrap_bool",
           [](NodeRef self, bool value) {
             return SymNode{self.recording, SymBool(value)};
           })
      .def("wrap_float",
           [](NodeRef self, double value) {
             return SymNode{self.recording, SymFloat(value)};
           })
      .def_prop_ro("formula", [](NodeRef self) -> AnyObject { return toPython(self.value, self.recording->env()); })
      .def("clone", [](const AnyObject& self) { return self; })
      .def("is_symbolic", [](NodeRef) { return true; });
  for (const char* name : {"is_nested_int", "is_constant"}) node.def(name, [](NodeRef) { return false; });
  for (const char* name : {"__repr__", "_graph_repr", "str"})
    node.def(name, [](NodeRef self) { return toString(self.value); });
  // There is no SymPy expression, so what PyTorch would prove with one stays unknown.
  for (const char* name : {"expr", "shape_env", "constant", "_hint"})
    node.def_prop_ro(name, [](NodeRef) { return nb::none(); });
}

}  // namespace metatrace::python
