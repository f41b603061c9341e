#include "tensor.h"

#include "metatrace/tensor/format.h"
#include "metatrace/tensor/strides.h"
#include "metatrace/tensor/typed_text.h"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/variant.h>
#include <nanobind/stl/vector.h>

namespace metatrace::python {
namespace {

using namespace nb::literals;

const ShapeEnv& envOf(const MetaTensor& tensor) { return tensor.storage()->env(); }

/// Contiguous if `strides` is None. Requires what eager does of any tensor.
TensorMeta readLayout(FormulaReader& reader, nb::handle sizes, nb::handle strides, SymInt offset) {
  TensorMeta meta{.sizes = reader.dims(sizes), .offset = offset};
  if (!strides.is_none()) meta.strides = reader.dims(strides);
  ShapeEnv& env = reader.env();
  if (!strides.is_none() && meta.strides.size() != meta.sizes.size())
    throw ShapeError(fmt::format("the sizes {} and the strides {} differ in number", meta.sizes, meta.strides));
  SymBool isValid = offset >= 0;
  for (const SymInt size : meta.sizes) isValid &= size >= 0;
  for (const SymInt stride : meta.strides) isValid &= stride >= 0;
  if (!env.tryRequire(isValid, "sizes, strides and offsets are not negative"))
    throw ShapeError(fmt::format("a size, a stride or the offset is negative in a tensor of sizes {}", meta.sizes));
  if (strides.is_none()) meta.strides = contiguousStrides(meta.sizes);
  return meta;
}

void construct(MetaTensor* self, const DimsObject& sizes, nb::handle dtype, const DimsObject& strides,
               const IntObject& offset, nb::handle device, bool requiresGrad, const ShapeEnv* env) {
  const DType type = toDType(dtype);
  const Device place = toDevice(device);
  if (requiresGrad && !isInexact(type)) throw ShapeError(fmt::format("a tensor of {} cannot require grad", type));
  FormulaReader reader = env ? FormulaReader(*env) : FormulaReader();
  TensorMeta meta = readLayout(reader, sizes, strides, reader.integer(offset));
  meta.dtype = type;
  meta.requiresGrad = requiresGrad;
  new (self) MetaTensor(MetaTensor::strided(reader.env(), std::move(meta), place));
}

MetaTensor newEmpty(const MetaTensor& self, const DimsObject& sizes, nb::handle dtype, const DimsObject& strides) {
  const DType type = dtype.is_none() ? self.dtype() : toDType(dtype);
  FormulaReader reader(envOf(self));
  TensorMeta meta = readLayout(reader, sizes, strides, 0);
  meta.dtype = type;
  return MetaTensor::strided(reader.env(), std::move(meta), self.device());
}

MetaTensor asStrided(const MetaTensor& self, const DimsObject& sizes, const DimsObject& strides,
                     const IntObject& offset) {
  FormulaReader reader(envOf(self));
  const TensorMeta meta = readLayout(reader, sizes, strides, offset.is_none() ? self.offset() : reader.integer(offset));
  MetaTensor view = self.view(meta.sizes, meta.strides, meta.offset);
  reader.env().require(extentInBytes(view.meta()) <= self.storage()->nbytes(), "a view stays inside its storage");
  return view;
}

nb::str describeTensor(const MetaTensor& tensor) { return toText("<MetaTensor " + summarize(tensor) + ">"); }

void bindStorage(nb::module_& module) {
  nb::class_<Storage>(module, "Storage", "Memory that is never allocated. Tensors alias exactly when theirs are equal.",
                      nb::is_final())
      .def_prop_ro("nbytes", [](const Storage& self) -> IntObject { return toPython(self.nbytes(), self.env()); })
      .def_prop_ro("device", [](const Storage& self) { return toText(toString(self.device())); })
      // While Python holds a storage, it is one object, so identity is equality.
      .def("__hash__", [](const Storage& self) { return std::hash<const void*>()(&self); })
      .def("__repr__", [](const Storage& self) {
        return toText(fmt::format("<Storage of {} bytes on {} at {}>", self.nbytes(), self.device(),
                                  static_cast<const void*>(&self)));
      });
}

std::string typedTextOf(nb::handle object) {
  const auto bytes = nb::borrow<nb::bytes>(nb::str(object).attr("encode")());
  return {bytes.c_str(), bytes.size()};
}

template <class Value>
Value parseName(nb::handle object, std::optional<Value> (*parse)(std::string_view), std::string_view kind) {
  if (const std::optional<Value> value = parse(typedTextOf(nb::str(object).attr("removeprefix")("torch."))))
    return *value;
  throw InputError(fmt::format("{} is not a {}", nb::repr(object).c_str(), kind));
}

nb::object containerToPython(const Container& container, const ShapeEnv& env) {
  auto size = [&](SymInt value) -> nb::object {
    return value.isSameAs(Container::kVaries) ? nb::none() : toPython(Arg(value), env);
  };
  auto run = [&](const Container::Run& items) {
    return nb::make_tuple(size(items.count), items.sizes ? nb::object(toTuple(*items.sizes, size)) : nb::none());
  };
  const nb::object present = container.isOptional ? toPython(Arg(container.isPresent), env) : nb::none();
  return nb::module_::import_("metatrace._records")
      .attr("Container")(toText(name(container.dtype)), container.isSequence, present, toTuple(container.runs, run));
}

}  // namespace

DType toDType(nb::handle object) { return parseTypedDType(typedTextOf(object)); }
Device toDevice(nb::handle object) { return parseTypedDevice(typedTextOf(object)); }
Layout toLayout(nb::handle object) { return parseName(object, parseLayout, "layout"); }
MemoryFormat toMemoryFormat(nb::handle object) { return parseName(object, parseMemoryFormat, "memory format"); }

std::string summarize(const MetaTensor& tensor, bool hasStrides) {
  std::string text = toString(tensor);
  if (hasStrides && !tensor.hasCanonicalStrides()) text += fmt::format(" strides={}", tensor.strides());
  if (!tensor.offset().isSameAs(0)) text += fmt::format(" offset={}", tensor.offset());
  if (!tensor.device().isCpu()) text += fmt::format(" {}", tensor.device());
  if (tensor.base()) text += " view";
  if (tensor.isConj()) text += " conj";
  if (tensor.isNeg()) text += " neg";
  if (tensor.requiresGrad()) text += " requires_grad";
  return text;
}

nb::object toPython(const Arg& arg, const ShapeEnv& env) {
  switch (arg.kind()) {
  case Arg::Kind::None: return nb::none();
  case Arg::Kind::Tensor: return nb::cast(MetaTensor(arg.tensor()));
  case Arg::Kind::Complex: return nb::steal(PyComplex_FromDoubles(arg.complex().real, arg.complex().imag));
  case Arg::Kind::String: return toText(arg.string());
  case Arg::Kind::DType: return toText(name(arg.dtype()));
  case Arg::Kind::Device: return toText(toString(arg.device()));
  case Arg::Kind::Layout: return toText(name(arg.layout()));
  case Arg::Kind::MemoryFormat: return toText(name(arg.memoryFormat()));
  case Arg::Kind::List: return toTuple(arg.list(), [&](const Arg& item) { return toPython(item, env); });
  case Arg::Kind::Container: return containerToPython(arg.container(), env);
  default: return toPython(arg.scalar(), env);
  }
}

void bindTensor(nb::module_& module) {
  bindStorage(module);
  module.def("parse_dtype", [](const nb::str& text) { return toText(name(toDType(text))); });
  module.def("parse_device", [](const nb::str& text) { return toText(toString(toDevice(text))); });
  module.def("parse_sizes", [](const nb::str& text) { return parseTypedSizes(typedTextOf(text)); });
  using Self = const MetaTensor&;
  nb::class_<MetaTensor>(module, "MetaTensor", "An immutable tensor without data. Strides and offsets count elements.",
                         nb::is_weak_referenceable())
      .def("__init__", construct, "sizes"_a, "dtype"_a = "float32", nb::kw_only(), "strides"_a = nb::none(),
           "offset"_a = 0, "device"_a = "cpu", "requires_grad"_a = false, "env"_a = nb::none(),
           "A tensor on a new storage, contiguous unless strides are given. `env` defaults to that of the formulas.")
      .def("new_empty", newEmpty, "sizes"_a, "dtype"_a = nb::none(), nb::kw_only(), "strides"_a = nb::none(),
           "A tensor on a new storage, with this one's device and environment, and by default its dtype.")
      .def("as_strided", asStrided, "sizes"_a, "strides"_a, "offset"_a = nb::none(),
           "A view on the same storage, by default at the same offset.")
      .def_prop_ro("dtype", [](Self self) { return toText(name(self.dtype())); })
      .def_prop_ro("device", [](Self self) { return toText(toString(self.device())); })
      .def_prop_ro("sizes", [](Self self) { return toPython(self.sizes(), envOf(self)); })
      .def_prop_ro("strides", [](Self self) { return toPython(self.strides(), envOf(self)); })
      .def_prop_ro("offset", [](Self self) -> IntObject { return toPython(self.offset(), envOf(self)); })
      .def_prop_ro("numel", [](Self self) -> IntObject { return toPython(self.numel(), envOf(self)); })
      .def_prop_ro("itemsize", [](Self self) { return itemSize(self.dtype()); })
      .def_prop_ro("storage", [](Self self) { return self.storage(); })
      .def_prop_ro(
          "base", [](Self self) { return self.base() ? std::optional(self.base()) : std::nullopt; },
          "The tensor that this one is a view of, or None.")
      .def_prop_ro("conj", [](Self self) { return self.isConj(); })
      .def_prop_ro("neg", [](Self self) { return self.isNeg(); })
      .def_prop_ro("requires_grad", [](Self self) { return self.requiresGrad(); })
      .def_prop_ro("env", [](Self self) { return envOf(self); })
      .def("__eq__", &MetaTensor::isSameAs, nb::is_operator(), nb::sig("def __eq__(self, other: object, /) -> bool"))
      .def("__hash__", [](Self self) { return std::hash<const void*>()(self.identity()); })
      .def("__copy__", [](nb::handle self) { return nb::borrow<AnyObject>(self); })
      .def("__deepcopy__", [](nb::handle self, nb::handle) { return nb::borrow<AnyObject>(self); })
      .def("__repr__", describeTensor);
}

}  // namespace metatrace::python
