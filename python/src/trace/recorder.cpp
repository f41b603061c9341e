// The calls through which the Python half of the tracer builds a graph.

#include "inference.h"
#include "metatrace/ops/policies.h"
#include "rules.h"
#include "tensor.h"
#include "trace/inputs.h"
#include "trace/operands.h"

#include <fmt/core.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

namespace metatrace::python {
namespace {

using Results = nb::typed<nb::list, AnyObject>;

Results toResults(Recording& recording, std::vector<Traced> traced) {
  nb::list results;
  for (Traced& result : traced) results.append(toPython(recording, std::move(result)));
  recording.checkExamples();
  return results;
}

bool countsUp(const Value& value) { return value.countsUpAt == value.tensor().storage()->version(); }

/// Follows positions from `arange` through the steps by which a model shifts and batches them.
bool givesPositions(Recording& recording, std::string_view op, const Arguments& args, const MetaTensor& result) {
  if (op == "aten.arange.default" || op == "aten.arange.start") return true;
  const bool isShift = op == "aten.add.Tensor" && args.size() == 2 &&
                       (PyLong_Check(args[1].ptr()) || nb::isinstance<SymNode>(recording.adapt(args[1])));
  if (!isShift && op != "aten.unsqueeze.default" && op != "aten.expand.default") return false;
  const Value* first = nullptr;
  return nb::try_cast(recording.adapt(args[0]), first) && first && countsUp(*first) &&
         first->tensor().size(-1).isSameAs(result.size(-1));
}

/// A table of learned positions limits the length, though eager finds that out from the indices' values.
void requireRowsForPositions(Recording& recording, const Arguments& args) {
  const Value* table = nullptr;
  const Value* indices = nullptr;
  if (args.size() < 2 || !nb::try_cast(recording.adapt(args[1]), indices) || !indices || !countsUp(*indices)) return;
  if (!nb::try_cast(recording.adapt(args[0]), table) || !table || table->tensor().rank() != 2) return;
  const SymInt length = indices->tensor().size(-1);
  const SymInt rows = table->tensor().size(0);
  if (!recording.require((indices->tensor().numel() == 0) | (length <= rows), "each position needs a row of the table"))
    throw ShapeError(fmt::format("{} positions are looked up in a table of {} rows", toString(length), toString(rows)));
}

Results call(Recording& self, std::string_view op, const Arguments& args, const Keywords& keywords) {
  if (op == "aten.embedding.default") requireRowsForPositions(self, args);
  Results results = toResults(self, self.tracer().callAll(op, toOperands(self, args, keywords)));
  if (Value* result = nullptr; results.size() == 1 && nb::try_cast(results[0], result) && result)
    if (result->tensor().dtype() == DType::Int64 && givesPositions(self, op, args, result->tensor()))
      result->countsUpAt = result->tensor().storage()->version();
  return results;
}

SymScalar toScalar(Recording& recording, nb::handle object) {
  if (PyLong_Check(object.ptr()) || PyFloat_Check(object.ptr())) return FormulaReader().scalar(object);
  return nb::cast<const SymNode&>(recording.adapt(object)).value;
}

Results callUninferred(Recording& self, std::string_view op, const Arguments& args, const Keywords& keywords,
                       const Results& previewed) {
  std::vector<Record> records;
  for (const nb::handle result : previewed) {
    if (!nb::isinstance<Value>(result)) {
      records.emplace_back(toScalar(self, result));
      continue;
    }
    const MetaTensor& tensor = nb::cast<const Value&>(result).tensor();
    records.emplace_back(TensorRecord{tensor.meta(), tensor.device()});
  }
  return toResults(self, self.tracer().callUninferred(op, toOperands(self, args, keywords), records));
}

AnyObject addInput(Recording& self, std::string_view stem, std::string_view kind, std::string_view target,
                   const Arguments& sizes, const std::vector<int64_t>& strides, int64_t offset, const Literal& dtype,
                   const Literal& device, bool isConj, bool isNeg, bool requiresGrad, std::optional<uint32_t> storage,
                   int64_t storageBytes, const Results& elements, bool isPersistent,
                   const std::vector<std::string>& otherTargets) {
  const std::string name = self.tracer().unusedName(stem);
  TensorMeta meta{
      .dtype = dtype.arg.dtype(), .offset = offset, .isConj = isConj, .isNeg = isNeg, .requiresGrad = requiresGrad};
  for (const nb::handle size : sizes) meta.sizes.push_back(asInt(toScalar(self, size)));
  meta.strides = declareStrides(self, name, meta.sizes, strides);
  std::vector<Arg> known;
  for (const nb::handle element : elements) known.push_back(Arg::ofScalar(toScalar(self, element)));
  const InputOptions options{
      parseInputKind(kind).value(), target, storage.value_or(kNoId), storageBytes, known, isPersistent, otherTargets};
  return toPython(self, self.tracer().input(name, {meta, device.arg.device()}, options));
}

}  // namespace

void bindSymNode(nb::module_& module);
void bindValue(nb::module_& module);
void bindFileEvents(nb::module_& module);
void bindSteps(nb::module_& module, nb::class_<Recording>& recorder);

void bindRecorder(nb::module_& module) {
  using namespace nb::literals;
  using Self = Recording&;
  bindSymNode(module);
  bindValue(module);
  bindFileEvents(module);
  nb::enum_<CastPolicy>(module, "CastPolicy")
      .value("NONE", CastPolicy::None)
      .value("LOWER", CastPolicy::Lower)
      .value("FLOAT32", CastPolicy::Float32)
      .value("FLOAT32_RESULT", CastPolicy::Float32Result)
      .value("WIDEST", CastPolicy::Widest)
      .value("REFUSED", CastPolicy::Refused)
      .value("BY_STEPS", CastPolicy::BySteps)
      .value("WIDENS_INSIDE", CastPolicy::WidensInside)
      .value("UNKNOWN", CastPolicy::Unknown);
  module.def("has_traced_values", [] { return Recording::liveCount > 0; });
  nb::class_<Rule>(module, "Definition")
      .def_ro("cpu_autocast", &Rule::cpuAutocast)
      .def_ro("cuda_autocast", &Rule::cudaAutocast)
      .def_prop_ro("is_loop", [](const Rule& rule) { return rule.region.kind == Region::Kind::Loop; })
      .def_prop_ro("is_random", [](const Rule& rule) { return rule.effects.isRandom; })
      .def_prop_ro("has_side_effects", [](const Rule& rule) { return rule.effects.hasSideEffects; });
  module.def(
      "builtin_definition", [](std::string_view op) { return RuleTable::builtin().find(op); },
      nb::rv_policy::reference);

  nb::class_<Recording> recorder(module, "Recorder");
  bindSteps(module, recorder);
  recorder
      .def(nb::new_([](const Target& target, AnyObject where, AnyObject adapt, AnyObject toSymbolic) {
        return std::make_shared<Recording>(registeredRules(), target,
                                           Callbacks{std::move(where), std::move(adapt), std::move(toSymbolic)});
      }))
      .def_rw("is_decomposing", &Recording::isDecomposing)
      .def_rw("are_sizes_settled", &Recording::areSizesSettled)
      .def_rw("last_error", &Recording::lastError)
      .def(
          "note_picked_for",
          [](Self self, bool gpu, bool attention) {
            self.tracer().notePickedFor({gpu, attention});
          },
          "gpu"_a, "attention"_a)
      .def("note_strides_read", &Recording::noteStridesRead)
      .def(
          "declare_size",
          [](Self self, std::string_view formula, int64_t example, std::optional<int64_t> min,
             std::optional<int64_t> max, const std::string& subject) -> AnyObject {
            return self.toPython(declareSize(self, formula, example, {min, max}, subject));
          },
          "formula"_a, "example"_a, "min"_a.none(), "max"_a.none(), "subject"_a)
      .def(
          "new_data_size",
          [](Self self, int64_t min, std::optional<int64_t> max, std::string_view meaning) -> AnyObject {
            return self.toPython(self.env().newUnbacked({min, max}, meaning));
          },
          "min"_a, "max"_a.none(), "meaning"_a)
      .def("add_input", addInput, "stem"_a, "kind"_a, "target"_a, "sizes"_a, "strides"_a, "offset"_a, "dtype"_a,
           "device"_a, "conj"_a, "neg"_a, "requires_grad"_a, "storage"_a.none(), "storage_bytes"_a, "elements"_a,
           "persistent"_a, "other_targets"_a)
      .def("add_integer_input",
           [](Self self, std::string_view stem, const AnyObject& value) {
             self.tracer().integerInput(self.tracer().unusedName(stem), asInt(toScalar(self, value)));
           })
      .def("place",
           [](Self self, std::string_view path, std::string_view source, bool isGradEnabled) {
             self.tracer().setLocation({path, source});
             self.tracer().setGradEnabled(isGradEnabled);
           })
      .def("set_phase", [](Self self, std::string_view phase) { self.tracer().setPhase(parsePhase(phase).value()); })
      .def("call", call)
      .def_static("counts_up", countsUp)
      .def_rw("is_in_optimizer", &Recording::isInOptimizer)
      .def("mark_gradient",
           [](Self self, const Value& value) { self.tracer().mark(value.traced, Input::Kind::Gradient); })
      .def("preview",
           [](Self self, std::string_view op, const Arguments& args, const Keywords& keywords) {
             return toResults(self, self.tracer().preview(op, toOperands(self, args, keywords)));
           })
      .def("call_uninferred", callUninferred)
      .def("finish", [](Self self,
                        const Results& outputs) { return infer(self.finish(toOperands(self, outputs)), self.rules()); })
      .def("close", &Recording::close);
}

}  // namespace metatrace::python
