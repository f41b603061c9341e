#include "metatrace/graph/graph.h"

namespace metatrace {

std::optional<ValueId> Graph::findValue(std::string_view name) const {
  for (const ValueId input : top().inputs)
    if (values[input].name == name) return input;
  for (const NodeId node : top().nodes)
    for (const Arg& output : nodes[node].outputs)
      if (!output.isNone() && values[output.value()].name == name) return output.value();
  return std::nullopt;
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
