#include "metatrace/graph/graph.h"

#include <llvm/ADT/STLExtras.h>

namespace metatrace {
namespace {

constexpr std::string_view kInputKinds[] = {"user", "parameter", "buffer", "constant", "gradient", "optimizer_state"};
constexpr std::string_view kPhases[] = {"forward", "backward", "optimizer"};
constexpr std::string_view kRemarkKinds[] = {"data_guard", "assumption", "inexact", "overcount"};
constexpr std::string_view kOldGradients[] = {"none", "until_backward", "kept"};

template <class Enum>
std::optional<Enum> findName(std::span<const std::string_view> names, std::string_view name) {
  const auto found = llvm::find(names, name);
  return found == names.end() ? std::nullopt : std::optional(static_cast<Enum>(found - names.begin()));
}

}  // namespace

std::string_view name(Input::Kind kind) { return kInputKinds[static_cast<size_t>(kind)]; }
std::string_view name(Phase phase) { return kPhases[static_cast<size_t>(phase)]; }
std::string_view name(Remark::Kind kind) { return kRemarkKinds[static_cast<size_t>(kind)]; }
std::string_view name(OldGradients old) { return kOldGradients[static_cast<size_t>(old)]; }

std::optional<Input::Kind> parseInputKind(std::string_view name) { return findName<Input::Kind>(kInputKinds, name); }
std::optional<Phase> parsePhase(std::string_view name) { return findName<Phase>(kPhases, name); }
std::optional<Remark::Kind> parseRemarkKind(std::string_view name) {
  return findName<Remark::Kind>(kRemarkKinds, name);
}
std::optional<OldGradients> parseOldGradients(std::string_view name) {
  return findName<OldGradients>(kOldGradients, name);
}

std::vector<std::string> Graph::remarksOf(Remark::Kind kind) const {
  std::vector<std::string> texts;
  for (const Remark& remark : remarks)
    if (remark.kind == kind) texts.push_back(remark.text);
  return texts;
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
