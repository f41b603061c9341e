#include "markers.h"

#include <llvm/ADT/STLExtras.h>

namespace metatrace {

/// Leaves one drop for each value, no earlier than its last use, in order of position.
void Markers::settleDrops(const Graph& graph) {
  if (!graph.hasLifetimes) drops_.clear();
  if (drops_.empty()) return;
  const Block& top = graph.top();
  std::vector<std::optional<size_t>> positions(graph.values.size());
  for (const auto& [position, value] : drops_)
    if (graph.values[value].block == kTopBlock)
      positions[value] = std::max(positions[value].value_or(0), std::min(position, top.calls.size()));
  for (size_t count = 1; count <= top.calls.size(); ++count) {
    auto hold = [&](ValueId value) {
      if (positions[value]) positions[value] = std::max(*positions[value], count);
    };
    forEachValue(graph.nodes[top.calls[count - 1]].args, hold);
    forEachValue(graph.nodes[top.calls[count - 1]].outputs, hold);
  }
  forEachValue(top.outputs, [&](ValueId value) { positions[value].reset(); });

  drops_.clear();
  for (ValueId value = 0; value < positions.size(); ++value)
    if (positions[value]) drops_.emplace_back(*positions[value], value);
  llvm::sort(drops_);
}

void Markers::insertInto(Graph& graph) {
  settleDrops(graph);
  if (drops_.empty() && checks_.empty()) return;
  Block& top = graph.blocks[kTopBlock];
  for (PendingCheck& check : checks_) check.position = std::min(check.position, top.calls.size());
  llvm::stable_sort(checks_, [](const PendingCheck& a, const PendingCheck& b) { return a.position < b.position; });

  top.nodes.clear();
  auto drop = drops_.begin();
  auto check = checks_.begin();
  std::vector<Arg> dropped;
  for (size_t position = 0; position <= top.calls.size(); ++position) {
    auto add = [&](Node::Kind kind, std::span<const Arg> args, NodeId cause) {
      Node node{.op = {}, .name = {}, .location = {}, .args = graph.arena.save(args), .kind = kind, .cause = cause};
      if (position > 0) {
        node.phase = graph.nodes[top.calls[position - 1]].phase;
        node.stream = graph.nodes[top.calls[position - 1]].stream;
      }
      top.nodes.push_back(graph.nodes.size());
      graph.nodes.push_back(node);
    };
    dropped.clear();
    for (; drop != drops_.end() && drop->first == position; ++drop) dropped.push_back(Arg::ofValue(drop->second));
    if (!dropped.empty()) add(Node::Kind::Drop, dropped, kNoId);
    for (; check != checks_.end() && check->position == position; ++check)
      add(Node::Kind::Check, {{Arg(check->condition), Arg(check->reason)}},
          check->cause < graph.callCount ? check->cause : kNoId);
    if (position < top.calls.size()) top.nodes.push_back(top.calls[position]);
  }
}

}  // namespace metatrace
