#include "formulas.h"

namespace metatrace::python {

[[noreturn]] static void throwWrongType(const char* expected, nb::handle object) {
  nb::raise_type_error("expected %s, not %s", expected, nb::inst_name(object).c_str());
}

static int64_t toInt64(nb::handle object) {
  int overflow = 0;
  const int64_t value = PyLong_AsLongLongAndOverflow(object.ptr(), &overflow);
  if (overflow != 0) throw InputError("an integer does not fit in 64 bits");
  if (value == -1 && PyErr_Occurred()) throw nb::python_error();
  return value;
}

nb::object toPython(const SymScalar& value, const ShapeEnv& env) {
  if (const auto* integer = std::get_if<SymInt>(&value)) {
    const std::optional<int64_t> constant = integer->constant();
    return constant ? nb::int_(*constant) : nb::cast(PySymInt{{value, env}});
  }
  if (const auto* truth = std::get_if<SymBool>(&value))
    return truth->isConstant() ? nb::bool_(truth->isTrue()) : nb::cast(PySymBool{{value, env}});
  const std::optional<double> constant = std::get<SymFloat>(value).constant();
  return constant ? nb::float_(*constant) : nb::cast(PySymFloat{{value, env}});
}

TupleOf<IntObject> toPython(const Dims& dims, const ShapeEnv& env) {
  return toTuple(dims, [&](SymInt value) { return toPython(value, env); });
}

TupleOf<PySymBool> conditionsOf(const std::vector<Guard>& guards, const ShapeEnv& env) {
  return toTuple(guards, [&](const Guard& guard) { return PySymBool{{guard.condition, env}}; });
}

std::optional<SymScalar> FormulaReader::tryScalar(nb::handle object) {
  if (PyBool_Check(object.ptr())) return SymBool(object.ptr() == Py_True);
  if (PyLong_Check(object.ptr())) return SymInt(toInt64(object));
  if (PyFloat_Check(object.ptr())) return SymFloat(PyFloat_AsDouble(object.ptr()));
  if (const Formula* formula = nullptr; nb::try_cast(object, formula, false) && formula) {
    if (!env_) env_ = formula->env;
    if (!env_->isSameAs(formula->env)) throw InputError(toString(formula->value) + " belongs to another ShapeEnv");
    return formula->value;
  }
  if (PyIndex_Check(object.ptr())) return SymInt(toInt64(object));
  return std::nullopt;
}

SymScalar FormulaReader::scalar(nb::handle object) {
  if (const std::optional<SymScalar> value = tryScalar(object)) return *value;
  throwWrongType("a number or a formula", object);
}

SymInt FormulaReader::integer(nb::handle object) {
  const std::optional<SymScalar> value = tryScalar(object);
  if (!value || !std::holds_alternative<SymInt>(*value)) throwWrongType("an int or a SymInt", object);
  return std::get<SymInt>(*value);
}

SymBool FormulaReader::condition(nb::handle object) {
  const std::optional<SymScalar> value = tryScalar(object);
  if (!value || !std::holds_alternative<SymBool>(*value)) throwWrongType("a bool or a SymBool", object);
  return std::get<SymBool>(*value);
}

Dims FormulaReader::dims(nb::handle sequence) {
  if (!PySequence_Check(sequence.ptr())) throwWrongType("a sequence of sizes", sequence);
  Dims result;
  for (const nb::handle item : sequence) result.push_back(integer(item));
  return result;
}

}  // namespace metatrace::python
