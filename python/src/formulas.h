#pragma once

// Symbolic scalars to and from Python.

#include "metatrace/tensor/meta_tensor.h"
#include "objects.h"

namespace metatrace::python {

/// A symbolic scalar that Python holds, with the environment that it keeps alive.
struct Formula {
  SymScalar value;
  ShapeEnv env;
};
struct PySymInt : Formula {};
struct PySymBool : Formula {};
struct PySymFloat : Formula {};

METATRACE_ANNOTATED(IntObject, "int | SymInt");
METATRACE_ANNOTATED(BoolObject, "bool | SymBool");
METATRACE_ANNOTATED(DimsObject, "collections.abc.Sequence[int | SymInt]");

/// A constant becomes a plain `int`, `bool` or `float`. Anything else must be a formula of `env`.
nb::object toPython(const SymScalar& value, const ShapeEnv& env);
TupleOf<IntObject> toPython(const Dims& dims, const ShapeEnv& env);
/// The guards' conditions, each a `SymBool` even if it is constant.
TupleOf<PySymBool> conditionsOf(const std::vector<Guard>& guards, const ShapeEnv& env);

/// Reads Python's numbers and our formulas, and sees to it that the formulas are of one environment: the given one, or
/// else the first that it meets. A formula of another throws InputError, as does an integer beyond 64 bits.
class FormulaReader {
public:
  FormulaReader() = default;
  explicit FormulaReader(ShapeEnv env) : env_(std::move(env)) {}

  /// Empty if the object is no number and no formula. Whatever has `__index__` is an integer.
  std::optional<SymScalar> tryScalar(nb::handle object);
  /// Each raises TypeError for an object of another kind.
  SymScalar scalar(nb::handle object);
  SymInt integer(nb::handle object);
  SymBool condition(nb::handle object);
  Dims dims(nb::handle sequence);

  /// That of the formulas read so far. If there were none, and none was given, it is a new one from now on.
  ShapeEnv& env() { return env_ ? *env_ : env_.emplace(); }

private:
  std::optional<ShapeEnv> env_;
};

}  // namespace metatrace::python
