// The uses of each value. Few readers of a graph need them, so they are listed when the first one asks.

#include "metatrace/graph/graph.h"

#include <mutex>
#include <numeric>

namespace metatrace {
namespace {

template <class Visit>
void forEachUse(const Graph& graph, const Visit& visit) {
  auto within = [&](NodeId node, std::span<const Arg> args) {
    for (uint32_t position = 0; position < args.size(); ++position)
      forEachValue(args.subspan(position, 1), [&](ValueId value) { visit(value, Use{node, position}); });
  };
  for (const Block& block : graph.blocks) {
    for (const NodeId id : block.calls) within(id, graph.nodes[id].args);
    within(kNoId, block.outputs);
  }
}

}  // namespace

struct detail::UseIndex::State {
  std::once_flag isListed;
  /// By value, where its uses start, and one more entry for the end.
  std::vector<size_t> starts;
  std::vector<Use> uses;
};

detail::UseIndex::UseIndex() : state(std::make_shared<State>()) {}

std::span<const Use> Graph::usesOf(ValueId value) const {
  detail::UseIndex::State& index = *useIndex.state;
  std::call_once(index.isListed, [&] {
    index.starts.assign(values.size() + 1, 0);
    forEachUse(*this, [&](ValueId used, Use) { ++index.starts[used + 1]; });
    std::partial_sum(index.starts.begin(), index.starts.end(), index.starts.begin());
    index.uses.resize(index.starts.back());
    std::vector<size_t> next = index.starts;
    forEachUse(*this, [&](ValueId used, Use use) { index.uses[next[used]++] = use; });
  });
  return std::span(index.uses).subspan(index.starts[value], index.starts[value + 1] - index.starts[value]);
}

}  // namespace metatrace
