#include "long_text.h"

#include "metatrace/support/interruption.h"

namespace metatrace::python {

nb::str collectText(const std::function<void(const Sink&)>& write) {
  constexpr size_t kBytesDecodedAtOnce = size_t{1} << 20;
  nb::str text("");
  std::string pending;
  auto append = [&](bool isLast) {
    checkInterruption();
    auto used = static_cast<Py_ssize_t>(pending.size());
    PyObject* part = PyUnicode_DecodeUTF8Stateful(pending.data(), used, "replace", isLast ? nullptr : &used);
    if (!part) throw nb::python_error();
    // With one reference, the string grows in place.
    PyObject* whole = text.release().ptr();
    PyUnicode_AppendAndDel(&whole, part);
    if (!whole) throw nb::python_error();
    text = nb::steal<nb::str>(whole);
    pending.erase(0, used);
  };
  write([&](std::string_view block) {
    for (size_t at = 0; at < block.size(); at += kBytesDecodedAtOnce) {
      pending += block.substr(at, kBytesDecodedAtOnce);
      if (pending.size() >= kBytesDecodedAtOnce) append(false);
    }
  });
  append(true);
  return text;
}

}  // namespace metatrace::python
