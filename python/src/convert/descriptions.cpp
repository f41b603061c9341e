// `RealTensor`, as `metatrace._convert` fills it in from PyTorch's tensors, arrays and DLPack capsules.

#include "metatrace/convert/array_interface.h"
#include "metatrace/convert/dlpack.h"
#include "objects.h"

#include <fmt/core.h>
#include <nanobind/stl/array.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

namespace metatrace::python {
namespace {

using namespace nb::literals;
using Numbers = std::vector<int64_t>;

/// The fields that many tensors have in common, so that their names are parsed once.
struct TensorKind {
  RealTensor fields;
};

/// Python gives all who ask the same weak reference, so its address names the object and outlasts it.
/// None, and any other object that allows no weak reference, is anonymous.
Identity identityOf(nb::handle object) {
  if (object.is_none()) return {};
  nb::object reference = nb::steal(PyWeakref_NewRef(object.ptr(), nullptr));
  if (!reference.is_valid()) {
    PyErr_Clear();
    return {};
  }
  const auto key = reinterpret_cast<uintptr_t>(reference.ptr());
  return {key, [reference = std::move(reference)] { return !reference().is_none(); }};
}

std::shared_ptr<const void> hold(nb::handle object) { return std::make_shared<nb::object>(nb::borrow(object)); }

std::shared_ptr<const RealTensor> linkTo(const RealTensor& real) { return std::make_shared<RealTensor>(real); }

Ints toInts(const nb::tuple& numbers) {
  Ints ints;
  for (const nb::handle number : numbers) ints.push_back(nb::cast<int64_t>(number));
  return ints;
}

template <class Value>
Value known(std::optional<Value> (*parse)(std::string_view), std::string_view what, std::string_view name) {
  if (const std::optional<Value> value = parse(name)) return *value;
  throw Unsupported(fmt::format("its {} is {}", what, name));
}

void constructKind(TensorKind* self, std::string_view dtype, std::string_view device, std::string_view layout,
                   bool requiresGrad, bool isConj, bool isNeg, bool isLeaf, bool isInference, bool isParameter,
                   bool isBuffer, bool isPersistent) {
  RealTensor fields{
      .dtype = known(parseDType, "dtype", dtype),
      .device = known(parseDevice, "device", device),
      .requiresGrad = requiresGrad,
      .isConj = isConj,
      .isNeg = isNeg,
      .traits = {known(parseLayout, "layout", layout), isLeaf, isInference, isParameter, isBuffer, isPersistent}};
  fields.isNested = fields.traits.layout == Layout::Jagged;
  new (self) TensorKind{std::move(fields)};
}

RealTensor describeTensor(nb::handle tensor, const TensorKind& kind, const TupleOf<AnyObject>& sizes,
                          const TupleOf<AnyObject>& strides, int64_t offset, nb::handle storage, int64_t nbytes) {
  RealTensor real = kind.fields;
  real.identity = identityOf(tensor);
  real.storage = {.identity = identityOf(storage), .nbytes = nbytes};
  real.sizes = toInts(sizes);
  real.strides = toInts(strides);
  real.offset = offset;
  return real;
}

RealTensor describeInterface(nb::handle array, uintptr_t pointer, std::string_view typeString, const Numbers& sizes,
                             const std::optional<Numbers>& byteStrides, bool isReadOnly, bool isCuda) {
  ArrayInterface fields{pointer, parseTypeString(typeString), Ints(sizes), std::nullopt, isReadOnly};
  if (byteStrides) fields.byteStrides = Ints(*byteStrides);
  RealTensor real = isCuda ? describeCudaArray(fields) : describeArray(fields);
  real.identity = identityOf(array);
  real.storage.owner = hold(array);
  return real;
}

/// The protocol's consumer renames the capsule, which then leaves the deleter to us.
template <class Managed>
RealTensor consume(nb::handle capsule, const char* name, const char* usedName) {
  auto* managed = static_cast<Managed*>(PyCapsule_GetPointer(capsule.ptr(), name));
  PyCapsule_SetName(capsule.ptr(), usedName);
  return describeDLPack(managed);
}

RealTensor describeCapsule(nb::handle array, nb::handle capsule) {
  RealTensor real;
  if (PyCapsule_IsValid(capsule.ptr(), "dltensor_versioned"))
    real = consume<DLManagedTensorVersioned>(capsule, "dltensor_versioned", "used_dltensor_versioned");
  else if (PyCapsule_IsValid(capsule.ptr(), "dltensor"))
    real = consume<DLManagedTensor>(capsule, "dltensor", "used_dltensor");
  else
    throw InputError(fmt::format("{}.__dlpack__ returned no unused DLPack capsule", nb::inst_name(array).c_str()));
  real.identity = identityOf(array);
  if (!real.storage.owner) real.storage.owner = hold(array);  // Without a deleter, the export keeps nothing alive.
  return real;
}

void restOn(RealTensor& self, nb::handle guarantor) {
  self.storage.identity = identityOf(guarantor);
  self.storage.owner = nullptr;
}

void placeIn(RealTensor& self, const RealTensor& base) {
  if (!placeInBuffer(self, base.storage.address.value_or(0), base.storage.nbytes)) return;
  self.storage = base.storage;
  self.base = linkTo(base);
}

}  // namespace

void bindDescriptions(nb::module_& module) {
  nb::class_<TensorKind>(module, "TensorKind", "Raises Unsupported for a name that has no counterpart here.")
      .def("__init__", constructKind, "dtype"_a, "device"_a, "layout"_a, "requires_grad"_a, "is_conj"_a, "is_neg"_a,
           "is_leaf"_a, "is_inference"_a, "is_parameter"_a, "is_buffer"_a, "is_persistent"_a);

  nb::class_<RealTensor>(module, "Description", "A snapshot of a real tensor's metadata.")
      .def("set_grad", [](RealTensor& self, const RealTensor& grad) { self.grad = linkTo(grad); })
      .def("set_base",
           [](RealTensor& self, const RealTensor& base, uint8_t viewKind) {
             if (viewKind > static_cast<uint8_t>(ViewKind::Inference)) throw Unsupported("it is a new kind of view");
             self.base = linkTo(base);
             self.traits.viewKind = static_cast<ViewKind>(viewKind);
           })
      .def(
          "set_sparse",
          [](RealTensor& self, int64_t sparseDims, int64_t denseDims, bool isCoalesced,
             std::array<int64_t, 2> blockSize, std::string_view indexDtype) {
            self.traits.sparse = {sparseDims, denseDims, isCoalesced, blockSize,
                                  known(parseDType, "index dtype", indexDtype)};
          },
          "sparse_dim"_a, "dense_dim"_a, "is_coalesced"_a, "block_size"_a, "index_dtype"_a)
      .def("set_ragged",
           [](RealTensor& self, int64_t dim, int64_t id) {
             self.traits.ragged = {dim, id};
           })
      .def("add_inner",
           [](RealTensor& self, std::string name, const RealTensor& inner) {
             self.inner.push_back({std::move(name), linkTo(inner)});
           })
      .def("set_context", [](RealTensor& self, nb::handle context) { self.context = hold(context); })
      .def("rest_on", restOn, "Lets go of an array's owner, since its memory lasts just as long as this object does.")
      .def("place_in", placeIn, "Makes an array a view of another, if it lies there at a whole number of elements.");

  module.def("describe_tensor", describeTensor, "tensor"_a, "kind"_a, "sizes"_a, "strides"_a, "offset"_a,
             "storage"_a.none(), "nbytes"_a);
  module.def("describe_interface", describeInterface, "array"_a, "pointer"_a, "typestr"_a, "sizes"_a,
             "byte_strides"_a.none(), "is_read_only"_a, "is_cuda"_a);
  module.def("describe_capsule", describeCapsule, "array"_a, "capsule"_a.none());
}

}  // namespace metatrace::python
