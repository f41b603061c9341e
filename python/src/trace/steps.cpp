// Hands the steps of a composite call to `metatrace._trace.steps`, which makes them through PyTorch.

#include "metatrace/ops/decomposition.h"
#include "rules.h"
#include "tensor.h"
#include "trace/operands.h"

#include <fmt/core.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <unordered_map>

namespace metatrace::python {
namespace {

/// The arguments of the composite call, with a tensor of its own for each Python object. Autograd tells apart two
/// objects that have one value.
class CompositeCall {
public:
  CompositeCall(Recording& recording, const Rule& rule, const Arguments& args, const Keywords& keywords)
      : recording_(recording), bound_(rule.schema.parameters().size()) {
    std::vector<NamedArg> given;
    for (const nb::handle value : args) given.push_back({{}, toArg(value)});
    for (const auto& [name, value] : keywords) given.push_back({nb::cast<std::string_view>(name), toArg(value)});
    rule.schema.bind(given, bound_);
  }

  std::span<const Arg> args() const { return bound_; }
  nb::handle objectOf(const MetaTensor& tensor) const {
    return std::ranges::find_if(tensors_, [&](const auto& entry) { return entry.second == &tensor; })->first;
  }

private:
  Arg toArg(nb::handle object) {
    if (PyList_Check(object.ptr()) || PyTuple_Check(object.ptr())) {
      std::vector<Arg> items;
      for (const nb::handle item : object) items.push_back(toArg(item));
      return Arg::ofList(arena_.save(items));
    }
    if (!nb::hasattr(object, "requires_grad")) return toOperand(recording_, object).toArg(arena_);
    for (const auto& [known, tensor] : tensors_)
      if (known.is(object)) return Arg(tensor);
    const nb::object value = recording_.adapt(object);
    const MetaTensor& tensor = nb::cast<const Value&>(value).tensor();
    return Arg(tensors_.emplace_back(object, arena_.save(tensor.changed(tensor.meta()))).second);
  }

  Recording& recording_;
  ArgArena arena_;
  std::vector<std::pair<nb::handle, const MetaTensor*>> tensors_;
  std::vector<Arg> bound_;
};

class StepWriter {
public:
  StepWriter(Recording& recording, nb::handle constant) : recording_(recording), constant_(constant) {}

  /// The call's tensors by their slots, the steps, and the results. The tensors that the steps make have later slots.
  nb::tuple write(const CompositeCall& call, const Decomposition& decomposition) {
    std::vector<nb::handle> objects;
    forEachTensor(call.args(), [&](const MetaTensor& tensor) { objects.push_back(call.objectOf(tensor)); });
    nb::dict tensors;
    auto object = objects.begin();
    forEachTensor(decomposition.args, [&](const MetaTensor& tensor) { tensors[nb::int_(slotOf(tensor))] = *object++; });
    const nb::tuple steps = toTuple(decomposition.steps, [&](const Step& step) { return describe(step); });
    return nb::make_tuple(tensors, steps, describe(decomposition.results));
  }

private:
  size_t slotOf(const MetaTensor& tensor) {
    const auto [entry, isNew] = slots_.try_emplace(tensor.identity(), storages_.size());
    if (isNew) storages_.push_back(tensor.storage().get());
    return entry->second;
  }

  nb::tuple describe(const Step& step) {
    const auto [args, keywords] =
        splitArguments(step.rule->schema, step.args, [this](const Arg& arg) { return describe(arg); });
    const nb::list results = describe(step.results);
    nb::list freed;
    for (size_t slot = 0; slot < storages_.size(); ++slot)
      if (std::ranges::count(step.frees, storages_[slot]) != 0) freed.append(slot);
    nb::dict autocast;
    if (step.modes.cpuAutocast) autocast["cpu"] = describe(Arg(*step.modes.cpuAutocast));
    if (step.modes.cudaAutocast) autocast["cuda"] = describe(Arg(*step.modes.cudaAutocast));
    return nb::make_tuple(step.rule->name, args, keywords, results, freed, step.modes.isGradEnabled, autocast,
                          step.isCachedCast);
  }

  nb::list describe(std::span<const Arg> args) {
    nb::list items;
    for (const Arg& arg : args) items.append(describe(arg));
    return items;
  }

  nb::object describe(const Arg& arg) {
    switch (arg.kind()) {
    case Arg::Kind::Tensor:
      if (arg.tensor().meta().isWrappedNumber) throw Unsupported("one of its steps takes a number as a tensor");
      return nb::cast(Slot{slotOf(arg.tensor())});
    case Arg::Kind::List: return describe(arg.list());
    case Arg::Kind::Int:
    case Arg::Kind::Bool:
    case Arg::Kind::Float: return recording_.toPython(arg.scalar());
    default: return describeLiteral(arg, recording_.env(), constant_);
    }
  }

  Recording& recording_;
  nb::handle constant_;
  std::unordered_map<const void*, size_t> slots_;
  /// By slot.
  std::vector<const Storage*> storages_;
};

using DTypeName = std::optional<std::string>;

AnyObject stepsOf(Recording& self, std::string_view op, const Arguments& args, const Keywords& keywords,
                  const DTypeName& cpuAutocast, const DTypeName& cudaAutocast, bool cachesCasts,
                  const AttentionSettings& attention, const AnyObject& constant) {
  const Rule* rule = tableOf(self.rules()).find(op);
  if (!rule) throw Unsupported(fmt::format("there is no rule for {}", op));
  auto dtypeOf = [](const DTypeName& name) { return name ? std::optional(toDType(toText(*name))) : std::nullopt; };
  Modes modes = self.tracer().modes();
  modes.cpuAutocast = dtypeOf(cpuAutocast);
  modes.cudaAutocast = dtypeOf(cudaAutocast);
  modes.cachesCasts = cachesCasts;
  modes.target.attention = attention;

  const CompositeCall call(self, *rule, args, keywords);
  const ModeScope scope(modes);
  std::optional<Decomposition> decomposition;
  try {
    FactScope untilDone(self.env(), true);  // A call that fails leaves no guards.
    decomposition = decompose(*rule, self.env(), call.args());
    untilDone.commit();
  } catch (const ShapeError& error) {
    throw NodeError(self.tracer().refusalOf(op, toOperands(self, args, keywords), error.what()));
  }
  self.checkExamples();
  if (!decomposition) return nb::object(nb::none());
  // The graph will hold only the steps, so the layout guards that picked them must become layout choices.
  // Autocast's casts depend on no layout.
  if (!decomposition->areCasts) self.noteStridesRead();
  return nb::object(StepWriter(self, constant).write(call, *decomposition));
}

/// Kernels go by their numbers in PyTorch. Those that we do not know are left out.
AttentionSettings attentionSettings(const std::vector<bool>& enabled, const std::vector<size_t>& priority,
                                    bool widensMath) {
  AttentionSettings settings{.widensMath = widensMath};
  for (size_t kernel = 0; kernel < settings.isEnabled.size(); ++kernel) settings.isEnabled[kernel] = enabled.at(kernel);
  std::vector<AttentionKernel> order;
  for (const size_t kernel : priority)
    if (kernel < settings.isEnabled.size()) order.push_back(static_cast<AttentionKernel>(kernel));
  if (order.size() == settings.isEnabled.size()) std::ranges::copy(order, settings.priority.emplace().begin());
  return settings;
}

}  // namespace

void bindSteps(nb::module_& module, nb::class_<Recording>& recorder) {
  using namespace nb::literals;
  nb::class_<Slot>(module, "Slot").def(nb::init<size_t>()).def_ro("index", &Slot::index);
  nb::class_<AttentionSettings>(module, "AttentionSettings")
      .def(nb::new_(&attentionSettings), "enabled"_a, "priority"_a, "widens_math"_a)
      .def_prop_ro("are_default", [](const AttentionSettings& self) { return self == AttentionSettings(); });
  recorder.def("steps", stepsOf, "op"_a, "args"_a, "kwargs"_a, "cpu_autocast"_a.none(), "cuda_autocast"_a.none(),
               "caches_casts"_a, "attention"_a, "constant"_a);
}

}  // namespace metatrace::python
