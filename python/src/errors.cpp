#include "metatrace/support/errors.h"

#include "objects.h"

namespace metatrace::python {

/// A later translator is tried first, so a base is added before the types that derive from it.
template <class Exception>
static nb::object addError(nb::module_& module, const char* name, nb::handle bases, const char* doc) {
  const std::string fullName = std::string(nb::str(module.attr("__name__")).c_str()) + "." + name;
  nb::object type = nb::steal(PyErr_NewExceptionWithDoc(fullName.c_str(), doc, bases.ptr(), nullptr));
  if (!type.is_valid()) throw nb::python_error();
  module.attr(name) = type;
  auto translate = [](const std::exception_ptr& thrown, void* pythonType) {
    try {
      std::rethrow_exception(thrown);
    } catch (const Exception& error) {
      PyErr_SetObject(static_cast<PyObject*>(pythonType), toText(error.what()).ptr());
    }
  };
  nb::register_exception_translator(translate, type.inc_ref().ptr());
  return type;
}

void bindErrors(nb::module_& module) {
  const nb::object base =
      addError<Error>(module, "Error", PyExc_Exception, "The base of the exceptions that metatrace defines.");
  auto with = [&](PyObject* builtin) { return nb::make_tuple(base, nb::handle(builtin)); };
  addError<ShapeError>(module, "ShapeError", with(PyExc_RuntimeError), "The real program would fail here.");
  addError<InputError>(module, "InputError", with(PyExc_ValueError), "A file, a formula or an argument is malformed.");
  addError<Unsupported>(module, "Unsupported", with(PyExc_NotImplementedError),
                        "The question is legal, but its answer cannot be known. The message says why.");
}

}  // namespace metatrace::python
