// Graphviz. A box is a node with its results, and a cluster is a module or a subgraph.

#include "metatrace/graph/source_paths.h"
#include "metatrace/graph/subgraphs.h"
#include "metatrace/support/interruption.h"
#include "phrases.h"
#include "selection.h"

#include <fmt/core.h>
#include <llvm/ADT/SmallVector.h>
#include <llvm/ADT/StringRef.h>

#include <algorithm>

namespace metatrace {
namespace {

/// Graphviz reads backslashes and HTML's entities in a label.
std::string escaped(std::string_view text) {
  constexpr size_t kLongest = 400;
  std::string result;
  for (const char c : printable(text.substr(0, kLongest)))
    result += c == '&' ? "&amp;" : c == '"' ? "\\\"" : c == '\\' ? "\\\\" : std::string(1, c);
  return result;
}

class DotDump {
public:
  explicit DotDump(const Inference& inference)
      : inference_(inference), graph_(*inference.graph), makers_(graph_.values.size(), kNoId),
        isDrawn_(graph_.values.size()) {
    for (const Input& input : graph_.inputs) isWeight_[input.value] = input.kind != Input::Kind::User;
  }

  std::string write(std::span<const NodeId> nodes) {
    std::string body = block(nodes);
    if (nodes.size() == graph_.top().calls.size()) {
      forEachValue(graph_.top().outputs,
                   [&](ValueId value) { edges_ += fmt::format("{} -> out;\n", source(value, body)); });
      body += "out [label=\"outputs\", fillcolor=\"#d9f0dc\"];\n";
    }
    std::string definitions;
    for (const Printer::Definition& each : printer_.definitions())
      definitions += escaped(each.name + " = " + each.text) + "\\l\"\n+ \"";
    return fmt::format(
        "digraph metatrace {{\ngraph [fontname=\"sans-serif\", fontsize=10, color=\"#b8c0cc\", labeljust=l, "
        "label=\"{}\"];\n"
        "node [shape=box, style=\"filled,rounded\", fillcolor=white, fontname=\"sans-serif\", fontsize=10];\n{}{}}}\n",
        definitions, body, edges_);
  }

private:
  std::string describe(ValueId value) {
    return escaped(fmt::format("{}: {}", graph_.values[value].name, typeOf(inference_.values[value], printer_)));
  }

  /// A value that no drawn node makes gets a box of its own, beside its first user.
  std::string source(ValueId value, std::string& lines) {
    if (makers_[value] != kNoId) return fmt::format("n{}", makers_[value]);
    if (!isDrawn_[value])
      lines += fmt::format("v{} [label=\"{}\", fillcolor=\"{}\"];\n", value, describe(value),
                           isWeight_[value] ? "#eef0f3" : "#dbe9fb");
    isDrawn_[value] = true;
    return fmt::format("v{}", value);
  }

  void subgraphs(NodeId id, std::span<const Arg> args, std::string& lines) {
    forEachSubgraph(args, [&](BlockId block) {
      const Block& inner = graph_.blocks[block];
      lines += fmt::format("subgraph cluster_{} {{\nlabel=\"graph_{}\"; style=dashed;\n", clusters_++, block);
      for (const NodeId next : inner.nodes) node(next, lines);
      forEachValue(inner.outputs, [&](ValueId value) {
        edges_ += fmt::format("{} -> n{} [style=dashed];\n", source(value, lines), id);
      });
      lines += "}\n";
    });
  }

  void node(NodeId id, std::string& lines) {
    checkInterruption();
    const Node& drawn = graph_.nodes[id];
    subgraphs(id, drawn.args, lines);
    forEachValue(drawn.args, [&](ValueId value) {
      edges_ += fmt::format("{} -> n{}{};\n", source(value, lines), id,
                            inference_.values[value].tensor() ? "" : " [style=dotted]");
    });
    std::string label = escaped(drawn.op);
    forEachValue(drawn.outputs, [&](ValueId value) {
      label += "\\n\" + \"" + describe(value);
      makers_[value] = id;
    });
    lines += fmt::format("n{} [label=\"{}\", tooltip=\"{}\"];\n", id, label,
                         escaped(withoutLocalFolders(drawn.location.source)));
  }

  /// Neighbouring nodes of one module share a cluster.
  std::string block(std::span<const NodeId> nodes) {
    constexpr size_t kDeepest = 32;
    std::string lines;
    llvm::SmallVector<llvm::StringRef> open;
    auto closeTo = [&](size_t depth) {
      for (; open.size() > depth; open.pop_back()) lines += "}\n";
    };
    for (const NodeId id : nodes) {
      llvm::SmallVector<llvm::StringRef> path;
      llvm::StringRef(graph_.nodes[id].location.module).split(path, '.', kDeepest, false);
      closeTo(std::ranges::mismatch(open, path).in1 - open.begin());
      for (; open.size() < path.size(); open.push_back(path[open.size()]))
        lines += fmt::format("subgraph cluster_{} {{\nlabel=\"{}\";\n", clusters_++, escaped(path[open.size()]));
      node(id, lines);
    }
    closeTo(0);
    return lines;
  }

  const Inference& inference_;
  const Graph& graph_;
  Printer printer_;
  std::vector<NodeId> makers_;
  std::vector<bool> isDrawn_;
  std::vector<bool> isWeight_ = std::vector<bool>(graph_.values.size());
  std::string edges_;
  size_t clusters_ = 0;
};

}  // namespace

void dumpDot(const Inference& inference, const DumpOptions& options, const Sink& sink) {
  sink(DotDump(inference).write(selectNodes(*inference.graph, options)));
}

}  // namespace metatrace
