// Python's audit events about files. A hook can never be removed, and one written in Python would make every `id()` in
// the process twenty times slower.

#include "metatrace/formats/file_times.h"
#include "metatrace/support/errors.h"
#include "objects.h"

#include <dlfcn.h>

namespace metatrace::python {
namespace {

PyObject* fileListeners = nullptr;
PyInterpreterState* listeningInterpreter = nullptr;

int onAuditEvent(const char* event, PyObject* args, void*) {
  if (event[0] != 'o' && event[0] != 's') return 0;
  if (const std::string_view name = event; name != "open" && name != "subprocess.Popen" && !name.starts_with("os."))
    return 0;
  // While Python shuts down, a listener's globals may be gone.
  if (Py_IsInitialized() == 0 || PyInterpreterState_Get() != listeningInterpreter) return 0;
  for (Py_ssize_t i = 0; i < PyList_Size(fileListeners); ++i) {
    const nb::object listener = nb::borrow(PyList_GetItem(fileListeners, i));
    if (!nb::steal(PyObject_CallFunction(listener.ptr(), "sO", event, args)).is_valid()) return -1;
  }
  return 0;
}

/// `PySys_AddAuditHook` is public, but outside the stable ABI that the module is linked against.
nb::typed<nb::list, AnyObject> listenersOfFileEvents() {
  if (!fileListeners) {
    using Add = int (*)(decltype(&onAuditEvent), void*);
    const auto add = reinterpret_cast<Add>(::dlsym(RTLD_DEFAULT, "PySys_AddAuditHook"));
    if (!add) throw Unsupported("this Python has no audit hooks, without which a trace could damage files");
    if (add(onAuditEvent, nullptr) != 0) throw nb::python_error();
    fileListeners = nb::list().release().ptr();
    listeningInterpreter = PyInterpreterState_Get();
  }
  return nb::borrow<nb::list>(fileListeners);
}

int64_t birthTimeOf(const nb::bytes& path) { return FileTimes::of(path.c_str()).made; }

}  // namespace

void bindFileEvents(nb::module_& module) {
  module.def("file_listeners", listenersOfFileEvents,
             "The functions that get the name and the arguments of every thread's `open`, `os` and `Popen` events.");
  module.def("birth_time", birthTimeOf, "When a file was made, as `time.time_ns` counts, or 0 if that is not known.");
}

}  // namespace metatrace::python
