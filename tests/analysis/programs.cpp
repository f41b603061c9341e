#include "programs.h"

#include <set>

namespace metatrace::test {

std::shared_ptr<const Graph> randomProgram(Random& random) {
  Tracer tracer;
  const SymInt n = tracer.env().newSymbol("n", {1, kMostRows}, 12);
  const SymInt m = tracer.env().newSymbol("m", {1, kMostColumns}, 6);
  std::vector<Traced> values{tracer.input("x", {n, m}), tracer.weight("w", {random.between(1, 9), 3})};
  if (random.oneIn(3)) tracer.env().require(mod(n, random.pick({2, 3, 4})) == 0);
  if (random.oneIn(4)) tracer.env().require(n * m <= random.between(72, 300));
  for (int64_t count = random.between(2, 12); count > 0; --count) {
    const Traced a = values[random.between(0, std::ssize(values) - 1)];
    const SymInt odd[] = {kMostRows - n, mod(n, 7) * 9, floorDiv(120, n), mod(-n, 8) * m, abs(n - 20)};
    auto call = [&](std::string_view op, const std::vector<Operand>& args) { return tracer.call(op, args); };
    switch (random.between(0, 6)) {
    case 0: values.push_back(call("aten.sin.default", {a})); break;
    case 1: values.push_back(call("aten.t.default", {a})); break;
    case 2: values.push_back(call("aten.contiguous.default", {call("aten.t.default", {a})})); break;
    case 3:
      values.push_back(call("aten.reshape.default",
                            {call("aten.slice.Tensor", {a, 1, 0, 5}), list({a.size(0) * min(a.size(1), 5), 1})}));
      break;
    case 4: values.push_back(call("aten.cat.default", {list({a, a})})); break;
    default:
      values.push_back(
          call("aten.new_zeros.default", {a, list({odd[random.between(0, 4)] + 1, random.between(1, 9)})}));
    }
  }
  return tracer.finish({values.back(), values[random.between(0, std::ssize(values) - 1)]});
}

std::optional<Inference> runAt(const std::shared_ptr<const Graph>& graph, int64_t rows, int64_t columns) {
  try {
    return propagate(graph, {{InputSizes{"x", {rows, columns}}}});
  } catch (const ShapeError&) {
    return std::nullopt;
  }
}

int64_t peakByBruteForce(const Inference& inference) {
  const Graph& graph = *inference.graph;
  const std::vector<NodeId>& nodes = graph.top().calls;
  int64_t peak = 0;
  for (size_t step = 0; step < nodes.size(); ++step) {
    std::set<ValueId> made(graph.top().inputs.begin(), graph.top().inputs.end());
    std::set<ValueId> needed = made;
    for (size_t at = 0; at <= step; ++at)
      forEachValue(graph.nodes[nodes[at]].outputs, [&](ValueId id) { made.insert(id); });
    auto need = [&](ValueId id) { needed.insert(id); };
    for (size_t at = step; at < nodes.size(); ++at) forEachValue(graph.nodes[nodes[at]].args, need);
    forEachValue(graph.nodes[nodes[step]].outputs, need);
    forEachValue(graph.top().outputs, need);
    std::set<const Storage*> live;
    for (const ValueId id : needed)
      if (const MetaTensor* tensor = inference.values[id].tensor(); tensor && made.contains(id))
        live.insert(tensor->storage().get());
    int64_t total = 0;
    for (const Storage* storage : live) total += storage->nbytes().constant().value();
    peak = std::max(peak, total);
  }
  return peak;
}

}  // namespace metatrace::test
