#pragma once

// The GIL, for threads that may outlive the interpreter. Before 3.14, Python ends such a thread by unwinding it where
// it asks for the GIL, which aborts the process if C++ is on its stack. Here it waits for the process to end instead.

#include "objects.h"

#include <unistd.h>

namespace metatrace::python {

/// `step` calls Python's C interface, and throws nothing.
template <class Step>
[[gnu::noinline]] void orWaitForExit(const Step& step) {
  struct Wait {
    bool isOver = false;
    ~Wait() {
      while (!isOver) ::pause();  // NOLINT(bugprone-infinite-loop): it is meant to be one.
    }
  } wait;
  step();
  wait.isOver = true;
}

class WithoutGil {
public:
  WithoutGil() : state_(PyEval_SaveThread()) {}
  WithoutGil(const WithoutGil&) = delete;
  WithoutGil& operator=(const WithoutGil&) = delete;
  ~WithoutGil() {
    orWaitForExit([this] { PyEval_RestoreThread(state_); });
  }

private:
  PyThreadState* state_;
};

class WithGil {
public:
  WithGil() {
    orWaitForExit([this] { state_ = PyGILState_Ensure(); });
  }
  WithGil(const WithGil&) = delete;
  WithGil& operator=(const WithGil&) = delete;
  ~WithGil() { PyGILState_Release(state_); }

private:
  PyGILState_STATE state_ = PyGILState_UNLOCKED;
};

/// Python code may let go of the GIL, and ask for it again.
inline nb::object callBack(nb::handle callback, size_t number) {
  PyObject* result = nullptr;
  orWaitForExit([&] { result = PyObject_CallFunction(callback.ptr(), "n", static_cast<Py_ssize_t>(number)); });
  if (!result) throw nb::python_error();
  return nb::steal(result);
}

}  // namespace metatrace::python
