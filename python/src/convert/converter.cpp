// The converter, and the fakes that it returns.

#include "metatrace/convert/meta_converter.h"
#include "metatrace/tensor/format.h"
#include "tensor.h"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

namespace metatrace::python {
namespace {

using namespace nb::literals;
using Fake = std::shared_ptr<const FakeTensor>;

std::optional<Fake> orNone(const Fake& fake) { return fake ? std::optional(fake) : std::nullopt; }

nb::typed<nb::dict, nb::str, FakeTensor> innerOf(const FakeTensor& fake) {
  nb::dict tensors;
  for (const FakeTensor::Inner& inner : fake.inner) tensors[toText(inner.name)] = inner.tensor;
  return tensors;
}

AnyObject contextOf(const FakeTensor& fake) {
  return fake.context ? *static_cast<const nb::object*>(fake.context.get()) : nb::none();
}

/// A fake whose sharing is inferred may be moved, which gives it another `meta()`.
size_t hashOf(const FakeTensor& fake) {
  return std::hash<const void*>()(fake.isSharingInferred ? &fake : fake.identity());
}

nb::str describe(const FakeTensor& fake) {
  const TensorTraits& traits = fake.traits;
  std::string text = "<FakeTensor " + summarize(fake, /*hasStrides=*/!isSparse(traits.layout));
  if (traits.layout != Layout::Strided) text += fmt::format(" {}", name(traits.layout));
  const std::pair<bool, std::string_view> marks[] = {
      {!traits.isLeaf, " non_leaf"},     {traits.isInference, " inference"}, {traits.isParameter, " parameter"},
      {traits.isBuffer, " buffer"},      {traits.isReadOnly, " read_only"},  {fake.grad != nullptr, " has_grad"},
      {!fake.inner.empty(), " wrapper"},
  };
  for (const auto& [isSet, mark] : marks)
    if (isSet) text += mark;
  return toText(text + ">");
}

std::optional<std::pair<int64_t, int64_t>> blockSizeOf(const SparseTraits& sparse) {
  const auto [rows, columns] = sparse.blockSize;
  return rows == 0 ? std::nullopt : std::optional(std::pair(rows, columns));
}

void bindSparseTraits(nb::module_& module) {
  using Self = const SparseTraits&;
  nb::class_<SparseTraits>(module, "SparseTraits", "How a sparse tensor holds its entries.", nb::is_final())
      .def_ro("sparse_dim", &SparseTraits::sparseDims)
      .def_ro("dense_dim", &SparseTraits::denseDims)
      .def_ro("is_coalesced", &SparseTraits::isCoalesced, "False unless the layout is COO.")
      .def_prop_ro("block_size", blockSizeOf, "None unless the layout is BSR or BSC.")
      .def_prop_ro("index_dtype", [](Self self) { return name(self.indexDtype); })
      .def("__repr__", [](Self self) {
        std::string text = fmt::format("<SparseTraits sparse_dim={} dense_dim={} index_dtype={}", self.sparseDims,
                                       self.denseDims, self.indexDtype);
        if (const auto block = blockSizeOf(self))
          text += fmt::format(" block_size=({}, {})", block->first, block->second);
        return text + (self.isCoalesced ? " coalesced>" : ">");
      });
}

void bindFakeTensor(nb::module_& module) {
  using Self = const FakeTensor&;
  nb::class_<FakeTensor, MetaTensor>(module, "FakeTensor", "The data-free twin of a real tensor.", nb::is_final())
      .def_prop_ro(
          "base", [](Self self) { return orNone(self.viewOf); }, "The fake that this one is a view of, or None.")
      .def_prop_ro(
          "grad", [](Self self) { return orNone(self.grad); }, "As it was when the source was last converted.")
      .def_prop_ro("layout", [](Self self) { return name(self.traits.layout); })
      .def_prop_ro("is_leaf", [](Self self) { return self.traits.isLeaf; })
      .def_prop_ro("is_inference", [](Self self) { return self.traits.isInference; })
      .def_prop_ro("is_parameter", [](Self self) { return self.traits.isParameter; })
      .def_prop_ro("is_buffer", [](Self self) { return self.traits.isBuffer; })
      .def_prop_ro("is_persistent", [](Self self) { return self.traits.isPersistent; })
      .def_prop_ro("is_read_only", [](Self self) { return self.traits.isReadOnly; })
      .def_prop_ro(
          "is_copy", [](Self self) { return self.traits.isCopy; },
          "The producer exported a copy, so the aliases of the original cannot be found.")
      .def_ro("is_sharing_inferred", &FakeTensor::isSharingInferred,
              "The storage was found by overlap of addresses, and not by asking the producer.")
      .def_prop_ro(
          "view_kind", [](Self self) { return self.viewOf ? std::optional(name(self.traits.viewKind)) : std::nullopt; },
          "How a view was made: `default`, `in_custom_function`, `multi_output`, `no_grad` or `inference`.")
      .def_prop_ro(
          "sparse",
          [](Self self) { return isSparse(self.traits.layout) ? std::optional(self.traits.sparse) : std::nullopt; })
      .def_prop_ro("inner", innerOf, "The fakes of a wrapper subclass's inner tensors, by name.")
      .def_prop_ro("context", contextOf, "What else rebuilds a wrapper subclass, or None.")
      .def("__hash__", hashOf)
      .def("__repr__", describe);
}

Fake convert(MetaConverter& self, const RealTensor& real, std::string_view name,
             const std::optional<std::vector<int64_t>>& dynamicDims) {
  Conversion conversion = self(real, {name, dynamicDims ? std::optional(Ints(*dynamicDims)) : std::nullopt});
  if (!conversion) throw Unsupported(conversion.refusal);
  return std::move(conversion.fake);
}

std::optional<std::string> firstDifference(const RealTensor& real, const FakeTensor& fake, bool skipGeometry) {
  const std::optional<Difference> difference = metatrace::firstDifference(real, fake, {skipGeometry});
  return difference ? std::optional(toString(*difference)) : std::nullopt;
}

}  // namespace

void bindConverter(nb::module_& module) {
  bindSparseTraits(module);
  bindFakeTensor(module);
  nb::class_<MetaConverter>(module, "Converter")
      .def(nb::init<std::optional<ShapeEnv>>(), "env"_a.none())
      .def("convert", convert, "real"_a, "name"_a, "dynamic_dims"_a.none(), "Raises Unsupported to refuse.");
  module.def("first_difference", firstDifference);
}

}  // namespace metatrace::python
