#include "trace/operands.h"

#include "tensor.h"

#include <nanobind/stl/string.h>

namespace metatrace::python {

std::vector<Operand> toOperands(Recording& recording, nb::handle items) {
  std::vector<Operand> operands;
  operands.reserve(nb::len(items));
  for (const nb::handle item : items) operands.push_back(toOperand(recording, item));
  return operands;
}

Operand toOperand(Recording& recording, nb::handle object, bool isAdapted) {
  PyObject* raw = object.ptr();
  if (object.is_none()) return std::nullopt;
  if (object.type().is(recording.proxyClass)) return toOperand(recording, recording.adapt(object), true);
  if (PyBool_Check(raw)) return raw == Py_True;
  if (PyLong_Check(raw)) {
    // An integer beyond 64 bits can only be a scalar operand, such as the largest uint64, whose value sets no size.
    int overflow = 0;
    const int64_t value = PyLong_AsLongLongAndOverflow(raw, &overflow);
    return overflow == 0 ? value : overflow > 0 ? INT64_MAX : INT64_MIN;
  }
  if (PyFloat_Check(raw)) return PyFloat_AsDouble(raw);
  if (PyList_Check(raw) || PyTuple_Check(raw)) return list(toOperands(recording, object));
  if (PyUnicode_Check(raw)) return nb::cast<std::string>(object);
  if (PyComplex_Check(raw)) return Complex{PyComplex_RealAsDouble(raw), PyComplex_ImagAsDouble(raw)};
  if (nb::isinstance<Arg>(object)) return *nb::inst_ptr<Arg>(object);

  auto checkOwner = [&](const std::shared_ptr<Recording>& owner) {
    if (owner.get() != &recording) throw InputError("a tensor or size of another trace is used in this one");
  };
  if (nb::isinstance<Value>(object)) {
    checkOwner(nb::inst_ptr<Value>(object)->recording);
    return nb::inst_ptr<Value>(object)->traced;
  }
  if (nb::isinstance<SymNode>(object)) {
    checkOwner(nb::inst_ptr<SymNode>(object)->recording);
    return Arg::ofScalar(nb::inst_ptr<SymNode>(object)->value);
  }
  if (isAdapted) throw nb::type_error("an operator's argument was not adapted");
  return toOperand(recording, recording.adapt(object), true);
}

std::vector<Operand> toOperands(Recording& recording, const Arguments& args, const Keywords& keywords) {
  std::vector<Operand> operands = toOperands(recording, args);
  for (const auto& [name, value] : keywords)
    operands.push_back(named(nb::cast<std::string>(name), toOperand(recording, value)));
  return operands;
}

nb::object describeLiteral(const Arg& arg, const ShapeEnv& env, nb::handle constant) {
  nb::object plain = toPython(arg, env);
  switch (arg.kind()) {
  case Arg::Kind::DType: return constant("dtype", plain);
  case Arg::Kind::Device: return constant("device", plain);
  case Arg::Kind::Layout: return constant("layout", plain);
  case Arg::Kind::MemoryFormat: return constant("memory_format", plain);
  default: return plain;
  }
}

}  // namespace metatrace::python
