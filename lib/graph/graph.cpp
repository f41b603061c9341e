#include "metatrace/graph/graph.h"

namespace metatrace {
namespace {

constexpr std::string_view kInputKinds[] = {"user", "parameter", "buffer", "constant", "gradient", "optimizer_state"};

}  // namespace

std::string_view name(Input::Kind kind) { return kInputKinds[static_cast<size_t>(kind)]; }

std::optional<Input::Kind> parseInputKind(std::string_view name) {
  for (size_t i = 0; i < std::size(kInputKinds); ++i)
    if (kInputKinds[i] == name) return static_cast<Input::Kind>(i);
  return std::nullopt;
}

std::optional<ValueId> Graph::findValue(std::string_view name) const {
  for (const ValueId input : top().inputs)
    if (values[input].name == name) return input;
  for (const NodeId node : top().nodes)
    for (const Arg& output : nodes[node].outputs)
      if (!output.isNone() && values[output.value()].name == name) return output.value();
  return std::nullopt;
}

std::string_view Graph::usualName(std::span<const Arg> outputs) const {
  for (const Arg& output : outputs)
    if (!output.isNone()) return values[output.value()].name;
  return "";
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
