#include "metatrace/graph/source_paths.h"
#include "metatrace/render/dump.h"
#include "metatrace/render/reports.h"
#include "metatrace/serialize/value_writer.h"
#include "metatrace/symbolic/substitution.h"
#include "metatrace/tensor/format.h"
#include "phrases.h"

#include <llvm/ADT/STLExtras.h>
#include <llvm/ADT/StringExtras.h>

namespace metatrace {
namespace {

using Rows = std::vector<std::vector<std::string>>;

constexpr size_t kMostModules = 16;
constexpr size_t kLineWidth = 116;

/// The symbols that the figures hang on, which the breakdown takes at their examples.
std::vector<SymInt> symbolsOf(const MemoryReport& report) {
  std::vector<SymInt> symbols = freeSymbols(report.memory.peakBytes);
  for (const SymInt symbol : freeSymbols(report.flops.total))
    if (llvm::none_of(symbols, [&](SymInt seen) { return seen.isSameAs(symbol); })) symbols.push_back(symbol);
  return symbols;
}

std::vector<std::string> omissions(const MemoryReport& report) {
  std::vector<std::string> phrases = report.memory.notCounted;
  llvm::append_range(phrases, report.flops.notCounted);
  return phrases;
}

NodeId nodeAt(const MemoryReport& report, const PeakBreakdown& peak) {
  return report.memory.liveness.steps.empty() ? kNoId : report.memory.liveness.steps[peak.step];
}

/// The first parts of a path, with `*` for each number: `layers.*.mlp`.
std::string groupOf(llvm::StringRef path, size_t depth) {
  std::string group;
  for (; depth > 0 && !path.empty(); --depth, path = path.split('.').second) {
    const llvm::StringRef part = path.split('.').first;
    (group += group.empty() ? "" : ".") += llvm::all_of(part, llvm::isDigit) ? "*" : part;
  }
  return group;
}

/// As deep as fits on a screen.
Rows moduleRows(const PeakBreakdown& peak) {
  using Groups = std::map<std::string, std::pair<int64_t, int64_t>>;
  Groups groups;
  for (size_t depth = 1; depth <= 8; ++depth) {
    Groups deeper;
    for (const PeakBreakdown::Share& share : peak.byModule) {
      auto& [bytes, flops] = deeper[groupOf(share.module, depth)];
      bytes += share.bytes;
      flops += share.flops;
    }
    if (depth > 1 && deeper.size() > kMostModules) break;
    groups = std::move(deeper);
  }
  std::vector<std::pair<std::string, std::pair<int64_t, int64_t>>> sorted(groups.begin(), groups.end());
  llvm::stable_sort(sorted, [](const auto& a, const auto& b) { return a.second > b.second; });
  Rows rows;
  for (const auto& [path, totals] : sorted)
    if (rows.size() < kMostModules)
      rows.push_back({readableBytes(totals.first), totals.second == 0 ? "" : readableFlops(totals.second),
                      path.empty() ? "(no module)" : path});
  return rows;
}

/// Breaks between terms.
std::string wrapped(const std::string& line) {
  std::string lines;
  std::string_view rest = line;
  while (rest.size() > kLineWidth) {
    size_t cut = rest.rfind(", ", kLineWidth) + 1;
    if (cut == 0) cut = rest.rfind(" + ", kLineWidth);
    if (cut == std::string_view::npos || cut == 0) break;
    lines += fmt::format("{}\n     ", rest.substr(0, cut));
    rest.remove_prefix(cut);
  }
  return lines + std::string(rest) + "\n";
}

class MemoryText {
public:
  MemoryText(const Inference& inference, const MemoryReport& report)
      : inference_(inference), graph_(*inference.graph), report_(report), memory_(report.memory) {}

  std::string write() {
    const std::string head = formulas();
    const PeakBreakdown peak = breakDownPeak(inference_, memory_, report_.flops);
    std::string text = section(title(), figures(peak));
    Rows kinds;
    for (const auto& [kind, bytes] : peak.byKind)
      kinds.push_back({readableBytes(bytes), share(bytes, peak),
                       kind == MemoryKind::OptimizerState ? "optimizer state" : std::string(name(kind))});
    text += section("the peak by kind", table(kinds, ">><"));
    text += section("the peak and the FLOPs by module", table(moduleRows(peak), ">><"));
    text += section("the largest tensors at the peak", table(largest(peak), "><<<<"));
    std::string definitions;
    const std::string lines = definitionLines(printer_);
    for (const llvm::StringRef line : llvm::split(lines, '\n')) definitions += line.empty() ? "" : wrapped(line.str());
    return head + section("definitions", definitions) + text + section("not counted", linesOf(omissions(report_)));
  }

private:
  static std::string share(int64_t bytes, const PeakBreakdown& peak) {
    return fmt::format("{:.1f}%",
                       100 * static_cast<double>(bytes) / static_cast<double>(std::max<int64_t>(peak.bytes, 1)));
  }

  std::string formulas() {
    if (symbolsOf(report_).empty()) return "";
    auto line = [&](std::string_view label, SymInt value, bool isUpperBound) {
      return wrapped(fmt::format("  {} {} {}", label, isUpperBound ? "<=" : "=", printer_.print(value)));
    };
    std::string lines = line("weight_bytes", memory_.weightBytes, false);
    lines += line("peak_bytes", memory_.peakBytes, memory_.isUpperBound);
    lines += line("flops", report_.flops.total, report_.flops.isUpperBound);
    std::vector<std::string> conditions;
    for (const Guard& guard : inference_.layoutGuards()) conditions.push_back(toString(guard.condition));
    const size_t guards = inference_.env.conciseGuards().size();
    if (guards != 0)
      lines += fmt::format("  where the model's {} guard{} (see meta-trace explain)\n", guards,
                           guards == 1 ? " holds" : "s hold");
    std::string layouts = llvm::join(conditions, "; ");
    if (layouts.size() > 2 * kLineWidth) layouts = fmt::format("its {} layout guards hold", conditions.size());
    if (!layouts.empty())
      lines += fmt::format("  the peak is for sizes where {}; fix the sizes for any others\n", layouts);
    return section("formulas", lines);
  }

  std::string title() const {
    std::vector<std::string> sizes;
    for (const SymInt symbol : symbolsOf(report_))
      sizes.push_back(fmt::format("{} = {}", symbol, inference_.env.example(symbol)));
    return sizes.empty() ? "totals" : fmt::format("for example, at {}", llvm::join(sizes, ", "));
  }

  std::string figures(const PeakBreakdown& peak) const {
    const int64_t weights = inference_.env.example(memory_.weightBytes);
    const int64_t flops = inference_.env.example(report_.flops.total);
    auto remark = [&](bool isUpperBound) {
      return !memory_.isComplete ? ", without what could not be inferred"
             : isUpperBound      ? ", an upper bound, since data decides"
                                 : "";
    };
    std::string lines =
        table({{"weights", readableBytes(weights), fmt::format("{} bytes", weights)},
               {"peak", readableBytes(peak.bytes), fmt::format("{} bytes{}", peak.bytes, remark(memory_.isUpperBound))},
               {"FLOPs", readableFlops(flops), fmt::format("{}{}", flops, remark(report_.flops.isUpperBound))}},
              "<><");
    if (const NodeId id = nodeAt(report_, peak); id != kNoId) {
      const Node& node = graph_.nodes[id];
      lines += "  " +
               printable(fmt::format("the peak is during {} ({}){}", labelOf(node), node.op, placeOf(node.location))) +
               "\n";
    }
    return lines;
  }

  Rows largest(const PeakBreakdown& peak) {
    Rows rows;
    for (const auto& [index, bytes] : peak.buffers) {
      if (rows.size() == report_.largest) break;
      const Buffer& buffer = memory_.liveness.buffers[index];
      const ValueId value = buffer.values.front();
      rows.push_back({(buffer.isUpperBound ? "<= " : "") + readableBytes(bytes), std::string(graph_.values[value].name),
                      typeOf(inference_.values[value], printer_), std::string(buffer.location.module),
                      withoutLocalFolders(buffer.location.source)});
    }
    return rows;
  }

  const Inference& inference_;
  const Graph& graph_;
  const MemoryReport& report_;
  const Memory& memory_;
  Printer printer_{1000};
};

void writeBreakdown(const Inference& inference, const MemoryReport& report, JsonWriter& json, ValueWriter& values) {
  const Graph& graph = *inference.graph;
  const PeakBreakdown peak = breakDownPeak(inference, report.memory, report.flops);
  json.raw(R"({"sizes":{)").join(symbolsOf(report), [&](SymInt symbol) {
    json.string(toString(symbol)).raw(":").integer(inference.env.example(symbol));
  });
  json.raw(R"(},"bytes":)").integer(peak.bytes).raw(R"(,"step":)").integer(peak.step).raw(R"(,"node":)");
  writeNode(json, graph, nodeAt(report, peak));
  json.raw(",\n\"by_kind\":{").join(peak.byKind, [&](const auto& entry) {
    json.string(name(entry.first)).raw(":").integer(entry.second);
  });
  json.raw("},\n\"by_module\":{").join(peak.byModule, [&](const PeakBreakdown::Share& share) {
    json.string(share.module)
        .raw(R"(:{"bytes":)")
        .integer(share.bytes)
        .raw(R"(,"flops":)")
        .integer(share.flops)
        .raw("}");
  });
  json.raw("},\n\"largest\":[")
      .join(std::span(peak.buffers).first(std::min(report.largest, peak.buffers.size())), [&](const auto& entry) {
        const Buffer& buffer = report.memory.liveness.buffers[entry.first];
        json.raw(R"({"value":)")
            .string(graph.values[buffer.values.front()].name)
            .raw(R"(,"bytes":)")
            .integer(entry.second);
        json.raw(R"(,"kind":)").string(name(buffer.kind)).raw(R"(,"tensor":)");
        const MetaTensor* tensor = inference.values[buffer.values.front()].tensor();
        tensor ? values.tensor(*tensor) : void(json.raw("null"));
        writeLocation(json, buffer.location);
        json.raw("}");
      });
  json.raw("]}");
}

}  // namespace

void reportMemoryText(const Inference& inference, const MemoryReport& report, const Sink& sink) {
  finishText(MemoryText(inference, report).write(), sink);
}

void reportMemoryJson(const Inference& inference, const MemoryReport& report, const Sink& sink) {
  JsonWriter json(sink);
  ValueWriter values(json, 1000);
  auto formula = [&](std::string_view key, SymInt value) {
    json.raw(",\n").string(key).raw(":");
    values.formula(value);
  };
  json.raw(R"({"version":1)");
  formula("weight_bytes", report.memory.weightBytes);
  formula("peak_bytes", report.memory.peakBytes);
  formula("flops", report.flops.total);
  json.raw(",\n\"peak_is_upper_bound\":").raw(jsonOf(report.memory.isUpperBound));
  json.raw(R"(,"flops_is_upper_bound":)").raw(jsonOf(report.flops.isUpperBound));
  json.raw(R"(,"is_complete":)").raw(jsonOf(report.memory.isComplete)).raw(",\n\"not_counted\":");
  writeStrings(json, omissions(report));
  writeConditions(inference, json, values);
  json.raw(",\n\"peak\":");
  writeBreakdown(inference, report, json, values);
  json.raw(",\n\"definitions\":");
  values.definitions();
  json.raw("}\n").flush();
}

}  // namespace metatrace
