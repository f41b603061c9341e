#include "metatrace/graph/node_info.h"
#include "metatrace/graph/source_paths.h"
#include "metatrace/render/report_views.h"
#include "metatrace/tensor/format.h"
#include "phrases.h"
#include "json/common_fields.h"

namespace metatrace {
namespace {

constexpr size_t kLongestExplained = 200;
constexpr std::string_view kEffects[] = {"freezes", "bounds", "restricts"};

std::string_view nameOf(GuardHistory::Effect effect) { return kEffects[static_cast<size_t>(effect)]; }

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
    forEachShownOperand(node, [&](std::string_view parameter, ValueId operand) {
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
  Printer printer_{kLongestExplained};
};

/// For `include`: `node` and `operands`.
struct Cause {
  const Inference& inference;
  NodeId node;

  std::vector<OperandInfo> operands() const {
    std::vector<OperandInfo> list;
    if (node == kNoId) return list;
    forEachShownOperand(inference.graph->nodes[node], [&](std::string_view parameter, ValueId id) {
      list.push_back(
          {std::string(parameter), std::string(inference.graph->values[id].name), typeOf(inference.values[id])});
    });
    return list;
  }
};

void describeFields(FieldList<Cause>& fields) {
  fields.add("node", "The node that caused it, if one did.",
             [](auto& it) { return infoOf(*it.inference.graph, it.node); });
  fields.add("operands", "The first few values that the node takes.", &Cause::operands);
}

template <class Part>
struct Explained {
  const Inference& inference;
  const Part& part;
};

template <class Part>
std::vector<Explained<Part>> explained(const Inference& inference, const std::vector<Part>& parts) {
  return listOf(parts, [&](const Part& part) { return Explained<Part>{inference, part}; });
}

void describeFields(FieldList<Explained<Derivation>>& fields) {
  fields.record("Derivation", "Where a formula first appears.");
  fields.add("formula", "The formula.", [](auto& it) { return it.part.formula; });
  fields.add("value", "The value that has it.",
             [](auto& it) { return it.inference.graph->values[it.part.value].name; });
  fields.add("dim", "Null if the value is an integer.", [](auto& it) { return onlyIf(it.part.dim >= 0, it.part.dim); });
  fields.include([](auto& it) { return Cause{it.inference, it.part.node}; });
}

void describeFields(FieldList<Explained<Symbol>>& fields) {
  fields.record("SymbolHistory", "What a symbol stands for, and its range under the guards.");
  fields.add("meaning", "Such as dimension 0 of x.",
             [](auto& it) { return withoutLocalFolders(it.part.origin.reason); });
  fields.add("min", "Inclusive, or null.", [](auto& it) { return it.inference.env.range(it.part.value).min; });
  fields.add("max", "Inclusive, or null.", [](auto& it) { return it.inference.env.range(it.part.value).max; });
  fields.include([](auto& it) { return Cause{it.inference, it.part.origin.node}; });
}

void describeFields(FieldList<Explained<GuardHistory>>& fields) {
  fields.record("GuardHistory", "Why a guard is there.");
  fields.add("condition", "The guard.", [](auto& it) { return it.part.guard.condition; });
  fields.add("is_layout", "Whether it is a layout guard.", [](auto& it) { return it.part.isLayout; });
  fields.add("effect", "What it does to a size.", [](auto& it) { return nameOf(it.part.effect); }).oneOf(kEffects);
  fields.add("reason", "Why it is needed.", [](auto& it) { return withoutLocalFolders(it.part.guard.origin.reason); });
  fields.include([](auto& it) { return Cause{it.inference, it.part.node}; });
}

/// Only the symbols and guards that the explanation is about.
Validity validityOf(const ExplanationView& view) {
  Validity validity;
  for (const SymInt value : view.explanation.symbols) {
    const Symbol& symbol = *view.inference.env.asSymbol(value);
    validity.symbols.emplace_back(symbol.name, SymbolRange{symbol.range, symbol.isFloat});
  }
  for (const GuardHistory& entry : view.explanation.guards)
    (entry.isLayout ? validity.layoutGuards : validity.guards).push_back(entry.guard);
  return validity;
}

}  // namespace

void describeFields(FieldList<ExplanationView>& fields) {
  fields.report("Explanation", "Where sizes come from, with the symbols and guards involved.", kLongestExplained);
  fields.add("value", "The subject, if it is a value.", [](const ExplanationView& it) {
    const std::optional<ValueId> value = it.explanation.value;
    return value ? std::optional(it.inference.graph->values[*value].name) : std::nullopt;
  });
  fields.include([](auto& it) { return validityOf(it); });
  fields.add("size_histories", "For each of the value's sizes, its origin and then those of its parts.",
             [](const ExplanationView& it) {
               return listOf(it.explanation.sizes,
                             [&](const SizeHistory& size) { return explained(it.inference, size.steps); });
             });
  fields.add("symbol_histories", "One for each symbol.", [](const ExplanationView& it) {
    return listOf(it.explanation.symbols, [&](SymInt value) {
      const Symbol& symbol = *it.inference.env.asSymbol(value);
      return std::pair(std::string_view(symbol.name), Explained<Symbol>{it.inference, symbol});
    });
  });
  fields.add("guard_histories", "One for each guard and layout guard.",
             [](auto& it) { return explained(it.inference, it.explanation.guards); });
}

void reportExplanationText(const Inference& inference, const Explanation& explanation, const Sink& sink) {
  finishText(ExplanationText(inference).write(explanation), sink);
}

void reportExplanationJson(const Inference& inference, const Explanation& explanation, const Sink& sink) {
  writeJson(ExplanationView{inference, explanation}, sink);
}

}  // namespace metatrace
