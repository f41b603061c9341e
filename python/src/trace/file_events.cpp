// Python's audit events about files. A hook can never be removed, and one written in Python would make every `id()` in
// the process twenty times slower.

#include "metatrace/symbolic/errors.h"
#include "objects.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <sys/stat.h>

namespace metatrace::python {
namespace {

PyObject* fileListeners = nullptr;
PyInterpreterState* listeningInterpreter = nullptr;

int onAuditEvent(const char* event, PyObject* args, void*) {
  if (event[0] != 'o' || (std::string_view(event) != "open" && !std::string_view(event).starts_with("os."))) return 0;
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

int64_t birthTimeOf(const nb::bytes& path) {
  struct statx status = {};
  if (::statx(AT_FDCWD, path.c_str(), AT_SYMLINK_NOFOLLOW, STATX_BTIME, &status) != 0) return 0;
  return (status.stx_mask & STATX_BTIME) == 0 ? 0 : status.stx_btime.tv_sec * 1'000'000'000 + status.stx_btime.tv_nsec;
}

}  // namespace

void bindFileEvents(nb::module_& module) {
  module.def("file_listeners", listenersOfFileEvents,
             "The functions that get the name and the arguments of every thread's `open` and `os` events.");
  module.def("birth_time", birthTimeOf, "When a file was made, as `time.time_ns` counts, or 0 if that is not known.");
}

}  // namespace metatrace::python
