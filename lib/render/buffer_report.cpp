#include "metatrace/render/report_views.h"
#include "metatrace/support/interruption.h"
#include "phrases.h"
#include "json/common_fields.h"

#include <fmt/core.h>

namespace metatrace {
namespace {

std::string namesOf(const Graph& graph, const Buffer& buffer) {
  if (buffer.values.empty()) return "(" + nameOfTemporary(graph, buffer) + ")";
  std::string names;
  for (const ValueId value : buffer.values) (names += names.empty() ? "" : ", ") += graph.values[value].name;
  return names;
}

std::optional<int64_t> offsetOf(const BufferReport& report, const Buffer& buffer) {
  return report.plan ? report.plan->offsets[&buffer - report.liveness.buffers.data()] : std::nullopt;
}

std::string planLines(const std::optional<BufferPlan>& plan) {
  if (!plan) return "  none, since a size is not a number; fix the sizes with --input\n";
  const int64_t waste = plan->arenaBytes - plan->peakBytes;
  std::vector<std::vector<std::string>> rows;
  auto add = [&](std::string label, int64_t bytes) {
    rows.push_back({std::move(label), readableBytes(bytes), fmt::format("{} bytes", bytes)});
  };
  add("arena", plan->arenaBytes);
  if (plan->arenas.size() > 1)
    for (const auto& [device, bytes] : plan->arenas) add("  on " + toString(device), bytes);
  add("its buffers' peak", plan->peakBytes);
  const double share = static_cast<double>(waste) / static_cast<double>(std::max<int64_t>(plan->peakBytes, 1));
  rows.push_back({"waste", readableBytes(waste), fmt::format("{:.1f}% over the peak", 100 * share)});
  return table(rows, "<><");
}

struct MutatedInput {
  std::string_view input;
  bool isCertain;
};

void describeFields(FieldList<MutatedInput>& fields) {
  fields.record("MutatedInput", "An input whose data or layout the graph changes.");
  fields.add("input", "Its name.", &MutatedInput::input);
  fields.add("is_certain", "False if it is only an operand of a node whose effects are not known.",
             &MutatedInput::isCertain);
}

struct OutputAlias {
  std::string_view output;
  std::string_view input;
};

void describeFields(FieldList<OutputAlias>& fields) {
  fields.record("OutputAlias", "An output that shares an input's storage.");
  fields.add("output", "Its name.", &OutputAlias::output);
  fields.add("input", "The input's name.", &OutputAlias::input);
}

struct DeviceArena {
  Device device;
  int64_t bytes;
};

void describeFields(FieldList<DeviceArena>& fields) {
  fields.record("Arena", "The arena of one device.");
  fields.add("device", "Where it is.", [](auto& it) { return toString(it.device); });
  fields.add("arena_bytes", "Its size.", &DeviceArena::bytes);
}

struct PlannedBuffer {
  const Graph& graph;
  const Buffer& buffer;
  std::optional<int64_t> offset;
};

void describeFields(FieldList<PlannedBuffer>& fields) {
  fields.record("Buffer", "A storage, and the steps in which it is live.");
  fields.add("value_names", "The values that share it, of which the first made it.",
             [](auto& it) { return valueNames(it.graph, it.buffer.values); });
  fields.addOptional("op", "For a temporary, which has no values, the operator that makes it.",
                     [](auto& it) { return onlyIf(it.buffer.values.empty(), it.buffer.op); });
  fields.add("device", "Where it counts.", [](auto& it) { return toString(it.buffer.device); });
  fields.add("kind", kMemoryKindMeaning, [](auto& it) { return name(it.buffer.kind); });
  fields.add("bytes", "Its largest size.", [](auto& it) { return it.buffer.bytes; });
  fields.add("is_upper_bound", "Whether that was taken at its largest.",
             [](auto& it) { return it.buffer.isUpperBound; });
  fields.add("first", "An index into the steps.", [](auto& it) { return it.buffer.first; });
  fields.add("last", "An index into the steps, inclusive.", [](auto& it) { return it.buffer.last; });
  fields.add("offset", "Its place in its device's arena. Null for an input, and without a plan.",
             &PlannedBuffer::offset);
}

}  // namespace

static void describeFields(FieldList<StorageEvent>& fields) {
  fields.record("StorageEvent", "A change in the size of a storage.");
  fields.add("kind", "allocate, resize or free.", [](auto& it) { return name(it.kind); });
  fields.add("storage", "An index into the storages.", &StorageEvent::buffer);
  fields.add("bytes", "Its size afterwards.", &StorageEvent::after);
  fields.add("step", "An index into the steps.", &StorageEvent::step);
  fields.add("device", "That of the storage.", [](auto& it) { return toString(it.device); });
  fields.add("stream", "0 is the device's default one.", &StorageEvent::stream);
  fields.add("phase", "forward, backward or optimizer.", [](auto& it) { return name(it.phase); });
}

static void describeFields(FieldList<BufferPlan>& fields) {
  fields.record("Plan", "An arena on each device, for the storages that nodes make.");
  fields.add("arena_bytes", "The arenas' total size.", &BufferPlan::arenaBytes);
  fields.add("arenas", "The size of each device's.", [](const BufferPlan& it) {
    return listOf(it.arenas, [](const auto& arena) { return DeviceArena{arena.first, arena.second}; });
  });
  fields.add("peak_bytes", "The peak of those storages, which no plan can go below.", &BufferPlan::peakBytes);
  fields.add("waste_bytes", "The difference.", [](auto& it) { return it.arenaBytes - it.peakBytes; });
}

void describeFields(FieldList<BuffersView>& fields) {
  fields.report("BufferReport", "Aliasing, live ranges and a buffer plan.", kLongestSize);
  fields.add("mutated_inputs", "The inputs that are changed in place.", [](const BuffersView& it) {
    return listOf(it.report.aliasing.mutatedInputs, [&](const Aliasing::Mutation& mutation) {
      return MutatedInput{it.inference.graph->values[mutation.input].name, mutation.isCertain};
    });
  });
  fields.add("output_aliases", "Each output with each input whose storage it shares.", [](const BuffersView& it) {
    const std::vector<Value>& values = it.inference.graph->values;
    return listOf(it.report.aliasing.outputAliases, [&](const auto& pair) {
      return OutputAlias{values[pair.first].name, values[pair.second].name};
    });
  });
  fields.add("plan", "Null unless every size is a number.", [](auto& it) { return it.report.plan; });
  fields.add("is_complete", "Whether every value and temporary is known.",
             [](auto& it) { return it.report.liveness.isComplete; });
  fields.include([](auto& it) { return validityOf(it.inference); });
  fields.add("steps", "The nodes' names, in the order in which they run. A composite one has several steps.",
             [](const BuffersView& it) {
               return listOf(it.report.liveness.steps,
                             [&](NodeId id) { return labelOf(it.inference.graph->nodes[id]); });
             });
  fields.add("storages", "In order of their first steps.", [](const BuffersView& it) {
    return listOf(it.report.liveness.buffers, [&](const Buffer& buffer) {
      return PlannedBuffer{*it.inference.graph, buffer, offsetOf(it.report, buffer)};
    });
  });
  fields.add("events", "In order. What is live at the end is never freed.",
             [](auto& it) { return it.report.liveness.events; });
}

void reportBuffersText(const Inference& inference, const BufferReport& report, const Sink& sink) {
  const Graph& graph = *inference.graph;
  std::vector<std::string> mutated, aliases;
  for (const auto& [input, isCertain] : report.aliasing.mutatedInputs)
    mutated.push_back(fmt::format("{}{}", graph.values[input].name, isCertain ? "" : " (perhaps)"));
  for (const auto& [output, input] : report.aliasing.outputAliases)
    aliases.push_back(fmt::format("{} shares the storage of {}", graph.values[output].name, graph.values[input].name));

  Printer printer;
  std::vector<std::vector<std::string>> rows{{"first", "last", "bytes", "offset", "values that alias"}};
  for (const Buffer& buffer : report.liveness.buffers) {
    checkInterruption();
    const std::optional<int64_t> offset = offsetOf(report, buffer);
    rows.push_back({std::to_string(buffer.first), std::to_string(buffer.last),
                    fmt::format("{}{}", buffer.isUpperBound ? "<= " : "", printer.print(buffer.bytes)),
                    offset                 ? std::to_string(*offset)
                    : buffer.node == kNoId ? "input"
                                           : "",
                    namesOf(graph, buffer)});
  }
  std::vector<std::string> layouts;
  for (const Guard& guard : inference.layoutGuards()) layouts.emplace_back(printer.print(guard.condition));

  std::string text = section("inputs that are changed in place", mutated.empty() ? "  none\n" : linesOf(mutated));
  text += section("outputs that alias inputs", aliases.empty() ? "  none\n" : linesOf(aliases));
  text += section("plan", planLines(report.plan));
  text += section("layout guards (all of this is exact where they hold)", linesOf(layouts));
  text += section("definitions", definitionLines(printer));
  finishText(text + section("storages, live from a first step to a last", table(rows, ">>>><")), sink);
}

void reportBuffersJson(const Inference& inference, const BufferReport& report, const Sink& sink) {
  writeJson(BuffersView{inference, report}, sink);
}

}  // namespace metatrace
