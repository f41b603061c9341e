#include "metatrace/tensor/target.h"

#include "objects.h"

#include <fmt/core.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>

namespace metatrace::python {

void bindTarget(nb::module_& module) {
  using namespace nb::literals;
  using Self = const Target&;
  using Text = const std::optional<std::string>&;
  nb::class_<Target>(module, "Target", "The GPU and the release of PyTorch that a graph's values follow.",
                     nb::is_final())
      .def(nb::new_([](Text gpu, Text torch) { return Target().with(gpu.value_or(""), torch.value_or("")); }),
           "gpu"_a = nb::none(), "torch"_a = nb::none())
      .def_prop_ro("gpu", [](Self self) { return self.gpu().name; })
      .def_prop_ro("torch", [](Self self) { return toString(self.torch); })
      .def_prop_ro(
          "compute_capability",
          [](Self self) { return std::pair(self.gpu().computeCapability / 10, self.gpu().computeCapability % 10); })
      .def_prop_ro("memory_bytes", [](Self self) { return self.gpu().memoryBytes; })
      .def_prop_ro("memory_bytes_per_second", [](Self self) { return self.gpu().memoryBytesPerSecond; })
      .def(
          "__eq__",
          [](Self self, const AnyObject& other) {
            if (!nb::isinstance<Target>(other)) return false;
            Self given = nb::cast<Self>(other);
            // Python compares what it shows, so a default equals the same GPU by name.
            return &self.gpu() == &given.gpu() && self.torch == given.torch && self.attention == given.attention;
          },
          "other"_a.none())
      .def("__hash__", [](Self self) { return self.gpu().computeCapability * 100 + self.torch.minor; })
      .def("__repr__", [](Self self) {
        return fmt::format("Target(gpu='{}', torch='{}')", self.gpu().name, toString(self.torch));
      });
}

}  // namespace metatrace::python
