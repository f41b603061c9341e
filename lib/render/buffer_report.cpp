#include "metatrace/render/reports.h"
#include "metatrace/serialize/value_writer.h"
#include "metatrace/support/interruption.h"
#include "phrases.h"

#include <fmt/core.h>

namespace metatrace {
namespace {

std::string namesOf(const Graph& graph, const Buffer& buffer) {
  std::string names;
  for (const ValueId value : buffer.values) (names += names.empty() ? "" : ", ") += graph.values[value].name;
  return names;
}

/// -1 if it has none.
int64_t offsetOf(const BufferReport& report, const Buffer& buffer) {
  return report.plan ? report.plan->offsets[&buffer - report.liveness.buffers.data()].value_or(-1) : -1;
}

std::string planLines(const std::optional<BufferPlan>& plan) {
  if (!plan) return "  none, since a size is not a number; fix the sizes with --input\n";
  const int64_t waste = plan->arenaBytes - plan->peakBytes;
  return table({{"arena", readableBytes(plan->arenaBytes), fmt::format("{} bytes", plan->arenaBytes)},
                {"its buffers' peak", readableBytes(plan->peakBytes), fmt::format("{} bytes", plan->peakBytes)},
                {"waste", readableBytes(waste),
                 fmt::format("{:.1f}% over the peak", 100 * static_cast<double>(waste) /
                                                          static_cast<double>(std::max<int64_t>(plan->peakBytes, 1)))}},
               "<><");
}

}  // namespace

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
    const int64_t offset = offsetOf(report, buffer);
    rows.push_back({std::to_string(buffer.first), std::to_string(buffer.last),
                    fmt::format("{}{}", buffer.isUpperBound ? "<= " : "", printer.print(buffer.bytes)),
                    offset >= 0            ? std::to_string(offset)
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
  const Graph& graph = *inference.graph;
  JsonWriter json(sink);
  ValueWriter values(json);
  auto name = [&](ValueId value) { json.string(graph.values[value].name); };
  json.raw("{\"version\":1,\n\"mutated_inputs\":[")
      .join(report.aliasing.mutatedInputs, [&](const Aliasing::Mutation& mutation) {
        json.raw(R"({"input":)")
            .string(graph.values[mutation.input].name)
            .raw(R"(,"is_certain":)")
            .raw(jsonOf(mutation.isCertain))
            .raw("}");
      });
  json.raw("],\n\"output_aliases\":[").join(report.aliasing.outputAliases, [&](const auto& pair) {
    json.raw(R"({"output":)")
        .string(graph.values[pair.first].name)
        .raw(R"(,"input":)")
        .string(graph.values[pair.second].name)
        .raw("}");
  });
  json.raw("],\n\"plan\":");
  if (const std::optional<BufferPlan>& plan = report.plan) {
    json.raw(R"({"arena_bytes":)").integer(plan->arenaBytes).raw(R"(,"peak_bytes":)").integer(plan->peakBytes);
    json.raw(R"(,"waste_bytes":)").integer(plan->arenaBytes - plan->peakBytes).raw("}");
  } else {
    json.raw("null");
  }
  json.raw(",\n\"is_complete\":").raw(jsonOf(inference.gaps.empty()));
  writeConditions(inference, json, values);
  json.raw(",\n\"steps\":[").join(report.liveness.steps, [&](NodeId id) { json.string(labelOf(graph.nodes[id])); });
  auto write = [&](const Buffer& buffer) {
    checkInterruption();
    json.raw(R"({"values":[)")
        .join(buffer.values, name)
        .raw(R"(],"kind":)")
        .string(metatrace::name(buffer.kind))
        .raw(R"(,"bytes":)");
    values.formula(buffer.bytes);
    json.raw(R"(,"is_upper_bound":)").raw(jsonOf(buffer.isUpperBound)).raw(R"(,"first":)").integer(buffer.first);
    json.raw(R"(,"last":)").integer(buffer.last).raw(R"(,"offset":)");
    const int64_t offset = offsetOf(report, buffer);
    (offset >= 0 ? json.integer(offset) : json.raw("null")).raw("}");
  };
  json.raw("],\n\"storages\":[\n").join(report.liveness.buffers, write, ",\n").raw("],\n\"definitions\":");
  values.definitions();
  json.raw("}\n").flush();
}

}  // namespace metatrace
