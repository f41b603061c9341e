#include "metatrace/graph/source_paths.h"
#include "metatrace/render/dump.h"
#include "metatrace/render/reports.h"
#include "metatrace/serialize/value_writer.h"
#include "metatrace/tensor/format.h"
#include "phrases.h"

#include <utility>

namespace metatrace {
namespace {

constexpr size_t kMostOperands = 8;

/// Visits the first few values that a node takes, each with its parameter's name.
template <class Visit>
void forEachOperand(const Node& node, const Visit& visit) {
  size_t count = 0;
  for (size_t position = 0; position < node.args.size(); ++position)
    forEachValue(node.args.subspan(position, 1), [&](ValueId value) {
      if (++count <= kMostOperands) visit(node.argName(position), value);
    });
}

std::string_view nameOf(GuardHistory::Effect effect) {
  constexpr std::string_view kNames[] = {"freezes", "bounds", "restricts"};
  return kNames[static_cast<size_t>(effect)];
}

class ExplanationText {
public:
  explicit ExplanationText(const Inference& inference) : inference_(inference), graph_(*inference.graph) {}

  std::string write(const Explanation& explanation) {
    std::string text = explanation.value ? value(*explanation.value) : "";
    for (const SizeHistory& size : explanation.sizes) text += history(size);
    std::string symbols, guards, layouts;
    for (const SymInt each : explanation.symbols) symbols += symbol(each);
    for (const GuardHistory& entry : explanation.guards) (entry.isLayout ? layouts : guards) += guard(entry);
    if (guards.empty() && !explanation.symbols.empty() && layouts.empty()) guards = "  none\n";
    text += section("symbols", symbols) + section("guards", guards);
    text += section("layout guards (only strides, offsets and sharing hang on these)", layouts);
    text += section("definitions", definitionLines(printer_));
    return text.empty() ? "Every size is fixed, and there is no guard.\n" : text;
  }

private:
  static std::string line(size_t indent, const std::string& text) {
    return std::string(indent, ' ') + printable(text) + "\n";
  }

  std::string call(NodeId id, size_t indent, std::string_view verb) {
    const Node& node = graph_.nodes[id];
    std::string lines =
        line(indent, fmt::format("{} {} (node {}){}", verb, node.op, labelOf(node), placeOf(node.location)));
    forEachOperand(node, [&](std::string_view parameter, ValueId operand) {
      lines += line(indent + 2, fmt::format("{}: {}    from {}", parameter,
                                            typeOf(inference_.values[operand], printer_), graph_.values[operand].name));
    });
    return lines;
  }

  std::string value(ValueId id) {
    const Inferred& inferred = inference_.values[id];
    std::string lines = line(0, fmt::format("{}: {}", graph_.values[id].name, typeOf(inferred, printer_)));
    if (inferred.status != Inferred::Status::Exact)
      lines += line(2, fmt::format("it is {}, because {}", inferred.isKnown() ? "the file's record" : "unknown",
                                   inference_.whyUnknown(inferred)));
    if (const NodeId maker = graph_.values[id].definition; maker != kNoId) lines += call(maker, 2, "made by");
    return lines + "\n";
  }

  std::string history(const SizeHistory& size) {
    std::string lines;
    for (const Derivation& step : size.steps) {
      const std::string_view name = graph_.values[step.value].name;
      const std::string place = step.dim < 0 ? std::string(name) : fmt::format("dimension {} of {}", step.dim, name);
      lines += line(2, fmt::format("{} is {}{}", printer_.print(step.formula), place,
                                   step.node == kNoId ? ", an input of the graph" : ""));
      if (step.node != kNoId) lines += call(step.node, 4, step.formula.isConstant() ? "set by" : "computed by");
    }
    return section(size.dim < 0 ? "its value" : fmt::format("dimension {}", size.dim), lines);
  }

  std::string symbol(SymInt value) {
    const Symbol& declared = *inference_.env.asSymbol(value);
    const Range range = inference_.env.range(value);
    std::string text =
        fmt::format("{} is {}", declared.name,
                    declared.origin.reason.empty() ? "a size" : withoutLocalFolders(declared.origin.reason));
    if (range.min && range.min == range.max)
      text += fmt::format(", frozen at {}", *range.min);
    else if (!declared.isFloat)
      text += ", with " + toString(range, declared.name);
    if (range.min != declared.range.min || range.max != declared.range.max)
      text += fmt::format(" (declared: {})", toString(declared.range, declared.name));
    return line(2, text) + (declared.origin.node == kNoId ? "" : call(declared.origin.node, 4, "from data, by"));
  }

  std::string guard(const GuardHistory& entry) {
    const bool restricts = entry.effect == GuardHistory::Effect::Restricts;
    std::string lines = line(2, fmt::format("{}{}", printer_.print(entry.guard.condition),
                                            restricts ? "" : fmt::format("    ({} the size)", nameOf(entry.effect))));
    if (!entry.guard.origin.reason.empty()) lines += line(4, withoutLocalFolders(entry.guard.origin.reason));
    return lines + (entry.node == kNoId ? "" : call(entry.node, 4, "needed by"));
  }

  const Inference& inference_;
  const Graph& graph_;
  Printer printer_{200};
};

class ExplanationJson {
public:
  ExplanationJson(const Inference& inference, const Sink& sink)
      : inference_(inference), graph_(*inference.graph), json_(sink), values_(json_, 200) {}

  void write(const Explanation& explanation) {
    json_.raw(R"({"version":1,"value":)");
    explanation.value ? json_.string(graph_.values[*explanation.value].name) : json_.raw("null");
    json_.raw(",\n\"sizes\":[").join(explanation.sizes, [this](const SizeHistory& size) {
      json_.raw("[").join(size.steps, [this](const Derivation& step) { derivation(step); }).raw("]");
    });
    json_.raw("],\n\"symbols\":{").join(explanation.symbols, [this](SymInt each) { symbol(each); });
    json_.raw("},\n\"guards\":[")
        .join(
            explanation.guards, [this](const GuardHistory& entry) { guard(entry); }, ",\n");
    json_.raw("],\n\"definitions\":");
    values_.definitions();
    json_.raw("}\n").flush();
  }

private:
  void optional(std::string_view key, std::optional<int64_t> value) {
    json_.raw(",").string(key).raw(":");
    value ? json_.integer(*value) : json_.raw("null");
  }

  /// Also closes the object.
  void cause(NodeId id) {
    json_.raw(R"(,"node":)");
    writeNode(json_, graph_, id);
    json_.raw(R"(,"operands":[)");
    const char* separator = "";
    if (id != kNoId)
      forEachOperand(graph_.nodes[id], [&](std::string_view parameter, ValueId value) {
        json_.raw(std::exchange(separator, ",")).raw(R"({"parameter":)").string(parameter).raw(R"(,"value":)");
        json_.string(graph_.values[value].name)
            .raw(R"(,"type":)")
            .string(typeOf(inference_.values[value], values_.printer()))
            .raw("}");
      });
    json_.raw("]}");
  }

  void derivation(const Derivation& step) {
    json_.raw(R"({"formula":)");
    values_.formula(step.formula);
    json_.raw(R"(,"value":)").string(graph_.values[step.value].name);
    optional("dim", step.dim < 0 ? std::nullopt : std::optional(step.dim));
    cause(step.node);
  }

  void symbol(SymInt value) {
    const Symbol& declared = *inference_.env.asSymbol(value);
    json_.string(declared.name).raw(R"(:{"meaning":)").string(withoutLocalFolders(declared.origin.reason));
    optional("min", inference_.env.range(value).min);
    optional("max", inference_.env.range(value).max);
    cause(declared.origin.node);
  }

  void guard(const GuardHistory& entry) {
    json_.raw(R"({"condition":)");
    values_.condition(entry.guard.condition);
    json_.raw(R"(,"is_layout":)").raw(jsonOf(entry.isLayout)).raw(R"(,"effect":)").string(nameOf(entry.effect));
    json_.raw(R"(,"reason":)").string(withoutLocalFolders(entry.guard.origin.reason));
    cause(entry.node);
  }

  const Inference& inference_;
  const Graph& graph_;
  JsonWriter json_;
  ValueWriter values_;
};

}  // namespace

void reportExplanationText(const Inference& inference, const Explanation& explanation, const Sink& sink) {
  finishText(ExplanationText(inference).write(explanation), sink);
}

void reportExplanationJson(const Inference& inference, const Explanation& explanation, const Sink& sink) {
  ExplanationJson(inference, sink).write(explanation);
}

}  // namespace metatrace
