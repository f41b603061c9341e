// What PyTorch and the program may ask of a traced tensor.

#include "metatrace/tensor/contents.h"
#include "metatrace/tensor/strides.h"
#include "objects.h"
#include "tensor.h"
#include "trace/recording.h"

#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>

#include <algorithm>

namespace metatrace::python {
namespace {

using Self = const Value&;

/// The sizes, the strides or None if the layout holds a formula, the offset, a number for the dtype, the device and the
/// conj and neg flags together, and `requires_grad`.
nb::tuple fields(Self self) {
  Recording& recording = *self.recording;
  const MetaTensor& tensor = self.tensor();
  auto isFixed = [&](SymInt size) {
    return (recording.areSizesFixed ? recording.env().simplify(size) : size).isConstant();
  };
  auto toSize = [&](SymInt size) { return recording.toWrapperSize(size); };
  nb::object strides = nb::none();
  if (std::ranges::all_of(tensor.sizes(), isFixed) && std::ranges::all_of(tensor.strides(), isFixed) &&
      isFixed(tensor.offset()))
    strides = toTuple(tensor.strides(), toSize);
  const uint64_t kind = uint64_t{static_cast<uint16_t>(tensor.device().index)} << 32U |
                        static_cast<uint32_t>(tensor.device().type) << 16U |
                        static_cast<uint32_t>(tensor.dtype()) << 2U | (tensor.isConj() ? 2U : 0U) |
                        (tensor.isNeg() ? 1U : 0U);
  return nb::make_tuple(toTuple(tensor.sizes(), toSize), strides, toSize(tensor.offset()), kind, tensor.requiresGrad());
}

/// The program may do anything with what it learns of a layout, so for it the layout guards become guards.
const MetaTensor& readLayout(Self self, bool isProgram) {
  if (isProgram)
    self.recording->env().promoteLayoutGuards();
  else
    self.recording->noteStridesRead();
  return self.tensor();
}

nb::tuple strides(Self self, bool isProgram) {
  const MetaTensor& tensor = readLayout(self, isProgram);
  if (isProgram) self.recording->requireExactStrides(tensor);
  return toTuple(tensor.strides(), [&](SymInt stride) { return self.recording->toPython(stride, !isProgram); });
}

bool isContiguousAs(Self self, const Arg& format, bool isProgram) {
  const SymBool condition = isContiguous(readLayout(self, isProgram), format.memoryFormat());
  return isProgram ? self.recording->decide(condition) : self.recording->choose(condition);
}

}  // namespace

void bindValue(nb::module_& module) {
  nb::class_<Value>(module, "Value")
      .def("fields", [](Self self) -> TupleOf<AnyObject> { return fields(self); })
      .def_prop_ro("tensor", [](Self self) { return self.tensor(); })
      .def_prop_ro(
          "id", [](Self self) { return self.traced.id() == kNoId ? int64_t{-1} : self.traced.id(); },
          "Its number in the graph, or -1 for the result of a preview.")
      .def_prop_ro("has_elements", [](Self self) { return elementsOf(self.tensor()).has_value(); })
      .def_prop_ro("is_base", [](Self self) { return self.recording->overwrites.isBase(self.tensor()); })
      .def_prop_ro("is_open", [](Self self) { return self.recording->isOpen(); })
      .def("has_storage_like",
           [](Self self, Self other) {
             auto lengthOf = [](const MetaTensor& tensor) {
               return floorDiv(tensor.storage()->nbytes(), itemSize(tensor.dtype()));
             };
             return self.recording->choose(lengthOf(self.tensor()) == lengthOf(other.tensor()));
           })
      .def_prop_ro("requires_grad", [](Self self) { return self.tensor().requiresGrad(); })
      .def("is_same_tensor", [](Self self, Self other) { return self.tensor().isSameAs(other.tensor()); })
      .def("shares_storage", [](Self self, Self other) { return self.tensor().sharesStorageWith(other.tensor()); })
      .def("require_sizes_of",
           [](Self self, Self other) {
             return self.recording->require(areEqual(self.tensor().sizes(), other.tensor().sizes()));
           })
      .def("strides", [](Self self, bool isProgram) -> TupleOf<AnyObject> { return strides(self, isProgram); })
      .def("offset", [](Self self) -> AnyObject { return self.recording->toPython(readLayout(self, true).offset()); })
      .def("is_contiguous", isContiguousAs)
      .def("is_surely_contiguous",
           [](Self self, const Arg& format) {
             return self.recording->env().proves(isContiguous(readLayout(self, false), format.memoryFormat()));
           })
      .def("is_dense",
           [](Self self) {
             return self.recording->choose(isNonOverlappingAndDense(self.recording->env(), readLayout(self, false)));
           })
      .def("has_strides_like", [](Self self, const Arg& format) {
        return suggestMemoryFormat(self.recording->env(), readLayout(self, false)) == format.memoryFormat();
      });
}

}  // namespace metatrace::python
