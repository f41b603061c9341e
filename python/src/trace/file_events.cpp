// Python's audit events about files, for `_trace/files.py`. A hook can never be removed, and one written in Python
// would make every `id()` in the process twenty times slower.

#include "metatrace/symbolic/errors.h"
#include "objects.h"

#include <dlfcn.h>

namespace metatrace::python {
namespace {

thread_local PyObject* fileListener = nullptr;

int onAuditEvent(const char* event, PyObject* args, void*) {
  if (event[0] != 'o' || (std::string_view(event) != "open" && !std::string_view(event).starts_with("os."))) return 0;
  if (!fileListener) return 0;
  return nb::steal(PyObject_CallFunction(fileListener, "sO", event, args)).is_valid() ? 0 : -1;
}

/// `PySys_AddAuditHook` is public, but outside the stable ABI that the module is linked against.
void addAuditHook() {
  using Add = int (*)(decltype(&onAuditEvent), void*);
  const auto add = reinterpret_cast<Add>(::dlsym(RTLD_DEFAULT, "PySys_AddAuditHook"));
  if (!add) throw Unsupported("this Python has no audit hooks, without which a trace could damage files");
  if (add(onAuditEvent, nullptr) != 0) throw nb::python_error();
}

}  // namespace

void bindFileEvents(nb::module_& module) {
  using namespace nb::literals;
  module.def(
      "listen_to_file_events",
      [](const AnyObject& listener) {
        [[maybe_unused]] static const bool isAdded = (addAuditHook(), true);
        const nb::object earlier = nb::steal(fileListener);
        fileListener = listener.is_none() ? nullptr : listener.inc_ref().ptr();
      },
      "listener"_a.none(), "Calls it with the name and the arguments of this thread's `open` and `os` events.");
}

}  // namespace metatrace::python
