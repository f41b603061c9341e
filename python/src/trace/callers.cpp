// Who is calling. Every operator asks, and reading a frame from Python raises audit events, which is slow.

#include "objects.h"

#include <nanobind/stl/string.h>

#include <unordered_map>

namespace metatrace::python {
namespace {

/// Whose code a file holds. Other libraries are part of the program.
enum class Author : uint8_t { Ours, PyTorch, Standard, Program };

class Callers {
public:
  /// `authorOf` takes a file's name.
  explicit Callers(AnyObject authorOf) : authorOf_(std::move(authorOf)) {}

  /// The innermost line of the program, or nothing.
  nb::str line() {
    for (nb::object frame = innermost(); !frame.is_none(); frame = frame.attr(back_)) {
      Code& code = codeOf(frame);
      if (code.author != Author::Program) continue;
      const int number = PyFrame_GetLineNumber(reinterpret_cast<PyFrameObject*>(frame.ptr()));
      nb::object& text = code.lines[number];
      if (!text.is_valid()) text = nb::str("{}:{}").format(code.object.attr("co_filename"), number);
      return nb::borrow<nb::str>(text);
    }
    return nb::str("");
  }

  /// Whether the program is calling, directly or through Python's own library.
  bool isProgram() {
    for (nb::object frame = innermost(); !frame.is_none(); frame = frame.attr(back_))
      if (const Author author = codeOf(frame).author; author != Author::Standard) return author == Author::Program;
    return false;
  }

private:
  struct Code {
    nb::object object;
    Author author;
    std::unordered_map<int, nb::object> lines = {};
  };

  static nb::object innermost() {
    PyFrameObject* frame = PyEval_GetFrame();
    return frame ? nb::borrow(reinterpret_cast<PyObject*>(frame)) : nb::none();
  }

  Code& codeOf(nb::handle frame) {
    const nb::object code =
        nb::steal(reinterpret_cast<PyObject*>(PyFrame_GetCode(reinterpret_cast<PyFrameObject*>(frame.ptr()))));
    if (const auto found = codes_.find(code.ptr()); found != codes_.end()) return found->second;
    const auto author = nb::cast<Author>(authorOf_(code.attr("co_filename")));
    return codes_.try_emplace(code.ptr(), Code{code, author}).first->second;
  }

  nb::object authorOf_;
  nb::str back_{"f_back"};
  std::unordered_map<PyObject*, Code> codes_;
};

}  // namespace

void bindCallers(nb::module_& module) {
  nb::enum_<Author>(module, "Author")
      .value("OURS", Author::Ours)
      .value("PYTORCH", Author::PyTorch)
      .value("STANDARD", Author::Standard)
      .value("PROGRAM", Author::Program);
  nb::class_<Callers>(module, "Callers")
      .def(nb::init<AnyObject>())
      .def("line", &Callers::line)
      .def(
          "apparent_class",
          [](Callers& self, const AnyObject& plainOf, const AnyObject& object) -> AnyObject {
            return self.isProgram() ? AnyObject(plainOf(object)) : AnyObject(nb::borrow(object.type()));
          },
          "What the function gives of the object for the program, and the object's own class for other callers.");
}

}  // namespace metatrace::python
