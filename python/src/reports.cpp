// Runs the analyses. Each gives its text, its JSON, and the formulas that the JSON holds as strings.

#include "metatrace/render/reports.h"

#include "formulas.h"
#include "inference.h"
#include "interruptible.h"
#include "long_text.h"
#include "metatrace/tensor/typed_text.h"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>

namespace metatrace::python {
namespace {

using Self = const PyInference&;
using Report = nb::typed<nb::tuple, nb::str, nb::str, TupleOf<IntObject>>;

template <class Text, class Json, class... Parts>
Report render(const Text& text, const Json& json, const TupleOf<IntObject>& formulas, const Parts&... parts) {
  auto collect = [&](const auto& write) { return collectText([&](const Sink& sink) { write(parts..., sink); }); };
  return nb::make_tuple(collect(text), collect(json), formulas);
}

MemoryOptions optionsOf(bool countsSubgraphs, bool roundsAsCuda, const std::optional<std::string>& name) {
  const auto device = name ? std::optional(parseTypedDevice(*name)) : std::nullopt;
  return {countsSubgraphs, roundsAsCuda ? kCudaRounding : 1, device};
}

Report memory(Self self, const MemoryOptions& options, size_t largest) {
  const Inference& inference = self.inference;
  const MemoryReport report{estimateMemory(inference, options), countFlops(inference), largest};
  const Dims formulas{report.memory.weightBytes, report.memory.peakBytes, report.flops.total};
  return render(reportMemoryText, reportMemoryJson, toPython(formulas, inference.env), inference, report);
}

Report fit(Self self, const MemoryOptions& options, const std::string& budget) {
  return render(reportFitText, reportFitJson, nb::tuple(), fitToBudget(self.inference, parseBytes(budget), options));
}

Report buffers(Self self, const MemoryOptions& options, int64_t alignment) {
  const Inference& inference = self.inference;
  BufferReport report{findLiveness(inference, options), findAliasing(inference), std::nullopt};
  report.plan = planBuffers(report.liveness, alignment);
  Dims formulas;
  for (const Buffer& buffer : report.liveness.buffers) formulas.push_back(buffer.bytes);
  return render(reportBuffersText, reportBuffersJson, toPython(formulas, inference.env), inference, report);
}

Report explanation(Self self, const std::string& subject) {
  const Explanation found = explain(self.inference, subject);
  Dims formulas;
  for (const SizeHistory& size : found.sizes)
    for (const Derivation& step : size.steps) formulas.push_back(step.formula);
  return render(reportExplanationText, reportExplanationJson, toPython(formulas, self.inference.env), self.inference,
                found);
}

std::optional<Report> diagnosis(Self self, const SizesObject& inputs) {
  const std::vector<InputSizes> sizes = toInputSizes(inputs);
  try {
    propagate(self.inference.graph, sizes);
    return std::nullopt;
  } catch (const ShapeError& error) {
    return render(reportDiagnosisText, reportDiagnosisJson, nb::tuple(), std::string_view(error.what()),
                  diagnose(self.inference.graph, sizes));
  }
}

}  // namespace

void bindReports(nb::module_& module, nb::class_<PyInference>& type) {
  using namespace nb::literals;
  nb::class_<MemoryOptions>(module, "MemoryOptions")
      .def(nb::new_(&optionsOf), "subgraphs"_a, "cuda_rounding"_a, "device"_a.none());
  const nb::call_guard<Interruptible> interruptible;
  type.def("memory", memory, interruptible)
      .def("fit", fit, interruptible)
      .def("buffers", buffers, interruptible)
      .def("explain", explanation, interruptible)
      .def("diagnose", diagnosis, interruptible);
  type.def("guards_as_c", [](Self self, const std::string& name) { return guardsAsC(self.inference, name); });
}

}  // namespace metatrace::python
