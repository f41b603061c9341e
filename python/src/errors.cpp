#include "metatrace/support/errors.h"

#include "metatrace/render/report_views.h"
#include "report_objects.h"

namespace metatrace::python {

/// The fields of a Failure that an exception has as attributes.
static bool isErrorAttribute(std::string_view name) {
  return name == "node" || name == "operands" || name == "location";
}

static nb::object exceptionFor(nb::handle type, const Error& error) {
  nb::object exception = type(toText(error.what()));
  if (const auto* holder = dynamic_cast<const FailureHolder*>(&error))
    for (const auto [name, value] : fieldValuesOf(holder->failure()))
      if (isErrorAttribute(nb::str(name).c_str())) exception.attr("__dict__")[name] = value;
  return exception;
}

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
      PyErr_SetObject(static_cast<PyObject*>(pythonType),
                      exceptionFor(static_cast<PyObject*>(pythonType), error).ptr());
    }
  };
  nb::register_exception_translator(translate, type.inc_ref().ptr());
  return type;
}

void bindErrors(nb::module_& module) {
  const nb::object base =
      addError<Error>(module, "Error", PyExc_Exception, "The base of the exceptions that metatrace defines.");
  const LazyReportType failure[] = {reportTypeOf<Failure>};
  addRecordClasses(module, failure);
  for (const ReportField& field : reportTypeOf<Failure>().fields) {
    if (!isErrorAttribute(field.name)) continue;
    const bool isList = field.type().kind == ReportType::Kind::List;
    // Unpickling an exception sets each attribute.
    addFieldProperty(base, field, isList ? nb::tuple().release() : nb::handle(Py_None), /*isWritable=*/true);
  }
  auto with = [&](PyObject* builtin) { return nb::make_tuple(base, nb::handle(builtin)); };
  addError<ShapeError>(module, "ShapeError", with(PyExc_RuntimeError), "The real program would fail here.");
  addError<InputError>(module, "InputError", with(PyExc_ValueError), "A file, a formula or an argument is malformed.");
  addError<Unsupported>(module, "Unsupported", with(PyExc_NotImplementedError),
                        "The question is legal, but its answer cannot be known. The message says why.");
}

}  // namespace metatrace::python
