#include "metatrace/analysis/steps.h"
#include "metatrace/graph/source_paths.h"
#include "metatrace/graph/subgraphs.h"
#include "metatrace/serialize/value_writer.h"
#include "metatrace/support/interruption.h"
#include "metatrace/tensor/format.h"
#include "phrases.h"
#include "selection.h"
#include "weights_report.h"

#include <llvm/ADT/STLExtras.h>

#include <algorithm>
#include <utility>

namespace metatrace {
namespace {

template <class Items, class Show>
std::string commaSeparated(const Items& items, const Show& show) {
  std::string text;
  for (const auto& item : items) {
    const std::string part = show(item);
    text += text.empty() || part.empty() ? part : ", " + part;
  }
  return text;
}

bool isSameLiteral(const Arg& a, const Arg& b) {
  if (a.kind() != b.kind() || a.kind() == Arg::Kind::Complex) return false;
  if (a.isList()) return std::ranges::equal(a.list(), b.list(), isSameLiteral);
  if (a.kind() == Arg::Kind::String) return a.string() == b.string();
  if (a.kind() == Arg::Kind::MemoryFormat) return a.memoryFormat() == b.memoryFormat();
  if (a.kind() == Arg::Kind::Float) return a.symFloat().isSameAs(b.symFloat());
  return a.isNone() || (a.isNumber() && a.symInt().isSameAs(b.symInt()));
}

/// Sections are made before they are joined, since the definitions that they need go near the top.
class TextDump {
public:
  explicit TextDump(const Inference& inference, bool showsSteps = false)
      : inference_(inference), graph_(*inference.graph), showsSteps_(showsSteps), literals_(inference) {}

  void dump(std::span<const NodeId> nodes, const Sink& sink) {
    const std::string head = summary();
    block(nodes, "  ");

    std::vector<bool> isShown(graph_.values.size());
    for (const ValueId value : valuesOf(graph_, graph_.top(), nodes)) isShown[value] = true;
    using enum Input::Kind;
    std::string tail = section("weights", weights({Parameter, Buffer, Constant}, isShown));
    tail += section("gradients at the start", weights({Gradient}, isShown));
    tail += section("optimizer state at the start", weights({OptimizerState}, isShown));
    if (nodes.empty()) return finishText(head + definitions() + tail, sink);
    sink(head + definitions() + "nodes:\n");
    for (std::string& lines : nodeLines_) sink(std::exchange(lines, {}));
    if (!tail.empty()) finishText("\n" + tail, sink);
  }

  std::string check(std::span<const RecordDifference> differences) {
    const Verdict legal = isLegal(inference_);
    std::string text = legal.truth == Truth::True ? "The shapes hold"
                                                  : fmt::format("Whether the shapes hold is unknown, because {}.\n"
                                                                "The shapes and guards that could be checked hold",
                                                                printable(withoutLocalFolders(legal.whyUnknown)));
    text += inference_.env.guards().empty() ? " at these sizes.\n\n" : " at these sizes, wherever the guards do.\n\n";
    text += summary();
    text += definitions();
    std::string lines;
    for (const RecordDifference& difference : differences)
      lines += fmt::format("  {}: the file records {} {}, but the inferred result has {}\n", name(difference.value),
                           difference.field, difference.recorded, difference.inferred);
    return text +
           (lines.empty() ? "The file's record agrees with every inferred value.\n" : section("differences", lines));
  }

private:
  std::string weights(std::initializer_list<Input::Kind> kinds, const std::vector<bool>& isShown) {
    std::string lines;
    for (const Input& input : graph_.inputs)
      if (isShown[input.value] && llvm::is_contained(kinds, input.kind))
        lines += valueLine(input.value, "  ", input.target);
    return lines;
  }

  std::string summary() {
    std::string inputs;
    for (const Input& input : graph_.inputs)
      if (input.kind == Input::Kind::User) inputs += valueLine(input.value, "  ");
    std::string outputs;
    for (size_t i = 0; i < graph_.top().outputs.size(); ++i) {
      const Arg& output = graph_.top().outputs[i];
      const OutputRole role = i < graph_.outputRoles.size() ? graph_.outputRoles[i] : OutputRole();
      if (output.kind() == Arg::Kind::Value)
        outputs +=
            valueLine(output.value(), "  ", role.target.empty() ? "" : fmt::format("{} {}", role.kind, role.target));
    }
    std::string text = section("inputs", inputs) + section("outputs", outputs) + symbols();
    text += guards("guards", inference_.env.guards());
    text += guards("layout guards (strides, offsets and storages are exact where these hold too)",
                   inference_.layoutGuards());
    return text + guards("facts", inference_.env.facts()) + dataSections(graph_);
  }

  std::string symbols() const {
    std::string lines;
    for (const Symbol& symbol : inference_.env.symbols())
      lines += "  " + (symbol.isFloat ? symbol.name + " is any float" : toString(symbol.range, symbol.name)) +
               comment(describe(symbol.origin)) + "\n";
    return section("symbols", lines);
  }

  std::string guards(std::string_view title, const std::vector<Guard>& list) {
    std::string lines;
    for (const Guard& guard : list)
      lines += fmt::format("  {}{}\n", printer_.print(guard.condition), comment(describe(guard.origin)));
    return section(title, lines);
  }

  std::string definitions() const { return section("definitions", definitionLines(printer_)); }

  std::string describe(const Origin& origin) const {
    if (origin.node == Origin::kNoNode) return withoutLocalFolders(origin.reason);
    const Node& node = graph_.nodes[origin.node];
    return fmt::format("{}{}{}: {}", labelOf(node), node.location.source.empty() ? "" : " at ",
                       withoutLocalFolders(node.location.source), withoutLocalFolders(origin.reason));
  }

  static std::string comment(std::string_view text) { return text.empty() ? "" : "  # " + printable(text); }

  std::string name(ValueId value) const { return printable(graph_.values[value].name); }

  std::string dims(const Dims& values) {
    return commaSeparated(values, [this](SymInt value) { return std::string(printer_.print(value)); });
  }

  std::string describe(const MetaTensor& tensor) {
    std::string text = fmt::format("{}[{}]", tensor.dtype(), dims(tensor.sizes()));
    text += fmt::format(" strides [{}]", dims(tensor.strides()));
    text += fmt::format(" offset {} storage {}", printer_.print(tensor.offset()), storages_(tensor.storage().get()));
    if (!tensor.device().isCpu()) text += fmt::format(" on {}", tensor.device());
    if (tensor.isConj()) text += " conj";
    if (tensor.isNeg()) text += " neg";
    return tensor.requiresGrad() ? text + " requires_grad" : text;
  }

  std::string lifetime(ValueId value) const {
    const uint32_t count = callsBeforeDrops_[value];
    if (count == kNoId) return "";
    if (count == 0) return ", dropped at the start";
    return ", dropped after " + printable(labelOf(graph_.nodes[graph_.top().calls[count - 1]]));
  }

  std::string valueLine(ValueId id, std::string_view indent, std::string_view remark = {}) {
    checkInterruption();
    const Inferred& value = inference_.values[id];
    std::string text;
    if (!value.isKnown())
      text = "unknown, because " + printable(inference_.whyUnknown(value));
    else if (const std::optional<SymScalar> scalar = value.scalar())
      text = printer_.print(*scalar);
    else
      text = value.tensor() ? describe(*value.tensor()) : argument(Arg::ofResult(value.result));
    if (value.status == Inferred::Status::Recorded) text += " (the file's record)";
    return fmt::format("{}{}: {}{}{}\n", indent, name(id), text, lifetime(id), comment(remark));
  }

  std::string argument(const Arg& arg) {
    switch (arg.kind()) {
    case Arg::Kind::Value: return name(arg.value());
    case Arg::Kind::Graph: return fmt::format("graph_{}", arg.graph());
    case Arg::Kind::List: return "[" + arguments(arg.list()) + "]";
    default: return literalText(arg, literals_, printer_);
    }
  }

  std::string arguments(std::span<const Arg> args) {
    return commaSeparated(args, [this](const Arg& arg) { return argument(arg); });
  }

  /// An argument that has a default is named, and left out if it equals that.
  std::string call(const Node& node) {
    bool isByName = false;
    return printable(node.op) + "(" +
           commaSeparated(node.args,
                          [&](const Arg& arg) -> std::string {
                            const size_t position = &arg - node.args.data();
                            if (!node.schema) return argument(arg);
                            const std::optional<Arg>& usual = node.schema->parameters()[position].defaultValue;
                            isByName |= usual.has_value();
                            if (!isByName) return argument(arg);
                            if (usual && isSameLiteral(arg, *usual)) return "";
                            return fmt::format("{}={}", node.argName(position), argument(arg));
                          }) +
           ")";
  }

  void addLine(std::string_view line) {
    constexpr size_t kPartBytes = size_t{1} << 20;
    (nodeLines_.empty() || nodeLines_.back().size() > kPartBytes ? nodeLines_.emplace_back() : nodeLines_.back()) +=
        line;
  }

  void subgraph(BlockId id, const std::string& indent) {
    const Block& inner = graph_.blocks[id];
    addLine(fmt::format("{}graph_{}({}):\n", indent, id,
                        commaSeparated(inner.inputs, [this](ValueId value) { return name(value); })));
    block(inner.nodes, indent + "  ");
    addLine(fmt::format("{}  return {}\n", indent, arguments(inner.outputs)));
  }

  void subgraphs(std::span<const Arg> args, const std::string& indent) {
    forEachSubgraph(args, [&](BlockId id) { subgraph(id, indent + "    "); });
  }

  void steps(const OpenedNode& opened, const std::string& indent) {
    if (opened.calls.empty()) return;
    if (!opened.condition.isTrue()) addLine(fmt::format("{}where {}:\n", indent, printer_.print(opened.condition)));
    for (const auto& [op, depth, tensors] : opened.calls) {
      const std::string types =
          commaSeparated(tensors, [&](const MetaTensor& tensor) { return typeOf({tensor}, printer_); });
      addLine(fmt::format("{}{:{}}{}{}{}\n", indent, "", 2 * depth, printable(op), types.empty() ? "" : ": ", types));
    }
  }

  void block(std::span<const NodeId> nodes, const std::string& indent) {
    std::string_view module;
    for (const NodeId id : nodes) {
      const Node& node = graph_.nodes[id];
      if (node.location.module != module && !node.location.module.empty())
        addLine(fmt::format("{}# {}\n", indent, printable(module = node.location.module)));
      addLine(indent + call(node) + comment(withoutLocalFolders(node.location.source)) + "\n");
      subgraphs(node.args, indent);
      if (showsSteps_) steps(openNode(inference_, id), indent + "    ");
      forEachValue(node.outputs, [&](ValueId value) { addLine(valueLine(value, indent + "  -> ")); });
    }
  }

  const Inference& inference_;
  const Graph& graph_;
  bool showsSteps_;
  LiteralFormulas literals_;
  std::vector<uint32_t> callsBeforeDrops_ = callsBeforeDrops(graph_);
  Printer printer_;
  StorageNumbers storages_;
  /// In parts, since a copy of the whole could not be interrupted.
  std::vector<std::string> nodeLines_;
};

}  // namespace

void dumpText(const Inference& inference, const DumpOptions& options, const Sink& sink) {
  TextDump(inference, options.showsSteps).dump(selectNodes(*inference.graph, options), sink);
}

void reportCheckText(const Inference& inference, const CheckReport& report, const Sink& sink) {
  finishText(TextDump(inference).check(report.differences), sink);
  if (report.weights) sink("\n" + weightsText(*report.weights));
}

}  // namespace metatrace
