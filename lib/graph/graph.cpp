#include "metatrace/graph/graph.h"

namespace metatrace {
namespace {

constexpr std::string_view kInputKinds[] = {"user", "parameter", "buffer", "constant", "gradient", "optimizer_state"};
constexpr std::string_view kPhases[] = {"forward", "backward", "optimizer"};

}  // namespace

std::string_view name(Input::Kind kind) { return kInputKinds[static_cast<size_t>(kind)]; }

std::optional<Input::Kind> parseInputKind(std::string_view name) {
  for (size_t i = 0; i < std::size(kInputKinds); ++i)
    if (kInputKinds[i] == name) return static_cast<Input::Kind>(i);
  return std::nullopt;
}

std::string_view name(Phase phase) { return kPhases[static_cast<size_t>(phase)]; }

std::optional<Phase> parsePhase(std::string_view name) {
  for (size_t i = 0; i < std::size(kPhases); ++i)
    if (kPhases[i] == name) return static_cast<Phase>(i);
  return std::nullopt;
}

std::optional<ValueId> Graph::findValue(std::string_view name) const {
  for (const ValueId input : top().inputs)
    if (values[input].name == name) return input;
  for (const NodeId node : top().calls)
    for (const Arg& output : nodes[node].outputs)
      if (!output.isNone() && values[output.value()].name == name) return output.value();
  return std::nullopt;
}

std::string_view Graph::usualName(std::span<const Arg> outputs) const {
  for (const Arg& output : outputs)
    if (!output.isNone()) return values[output.value()].name;
  return "";
}

std::vector<uint32_t> callsBeforeDrops(const Graph& graph) {
  std::vector<uint32_t> counts(graph.values.size(), kNoId);
  if (!graph.hasLifetimes) return counts;
  uint32_t calls = 0;
  for (const NodeId id : graph.top().nodes) {
    const Node& node = graph.nodes[id];
    if (node.isCall()) ++calls;
    if (node.kind == Node::Kind::Drop) forEachValue(node.args, [&](ValueId value) { counts[value] = calls; });
  }
  return counts;
}

bool isInModule(std::string_view module, std::string_view path) {
  if (path.empty()) return true;
  for (size_t start = module.find(path); start != std::string_view::npos; start = module.find(path, start + 1)) {
    const size_t end = start + path.size();
    if ((start == 0 || module[start - 1] == '.') && (end == module.size() || module[end] == '.')) return true;
  }
  return false;
}

}  // namespace metatrace
