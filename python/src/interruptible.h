#pragma once

#include "gil.h"
#include "metatrace/support/interruption.h"

namespace metatrace::python {

/// While it lives, with the GIL or without, the library's long loops run Python's signal handlers, and stop with the
/// exception that one raises.
class Interruptible : Interruption {
public:
  Interruptible() : Interruption(runSignalHandlers) {}

private:
  static void runSignalHandlers() {
    if (::gettid() != ::getpid()) return;  // Only the main thread runs them.
    const WithGil acquired;
    // If the caller holds the GIL, a thread that wants to interrupt it gets its turn here.
    { const WithoutGil yielded; }
    if (PyErr_CheckSignals() != 0) throw nb::python_error();
  }
};

}  // namespace metatrace::python
