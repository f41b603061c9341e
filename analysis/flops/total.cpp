// Adds up the operators' FLOPs, through branches and loops.

#include "flops/counter.h"
#include "metatrace/analysis/memory.h"
#include "metatrace/support/interruption.h"
#include "metatrace/symbolic/extremes.h"
#include "metatrace/tensor/format.h"

#include <set>

namespace metatrace {
namespace {

using namespace analysis;

/// Without those of its subgraphs.
SymInt flopsOf(const Inference& inference, const Node& node) {
  const Counter onnx = findOnnxCounter(node.op);
  const Counter counter = onnx ? onnx : findTorchCounter(node.op);
  const bool isBuiltin = counter && node.schema && RuleTable::builtin().find(node.op);
  return isBuiltin ? counter(Call(inference, node)) : 0;
}

class FlopWalk {
public:
  explicit FlopWalk(const Inference& inference) : inference_(inference), graph_(*inference.graph) {}

  Flops run() {
    std::vector<SymInt> terms;
    for (const NodeId id : graph_.top().calls) {
      checkInterruption();
      const SymInt count = bounded(ofNode(graph_.nodes[id]));
      if (count.isSameAs(0)) continue;
      result_.byNode.emplace_back(id, count);
      terms.push_back(count);
    }
    result_.total = sum(terms);
    for (const auto& [op, count] : inference_.missingOperators())
      omitted_.insert(fmt::format("the FLOPs of {}, which could not be inferred", op));
    result_.notCounted = {"the FLOPs of anything but matrix products, convolutions and attention"};
    result_.notCounted.insert(result_.notCounted.end(), omitted_.begin(), omitted_.end());
    return std::move(result_);
  }

private:
  SymInt bounded(SymInt count) {
    if (!inference_.env.dependsOnData(count)) return count;
    const std::optional<SymInt> bound = boundOverData(inference_.env, count);
    result_.isUpperBound |= bound.has_value();
    return bound.value_or(count);
  }

  /// Over all its runs.
  SymInt ofBlock(const Node& owner, BlockId id) {
    const BlockRun& run = inference_.blocks[id];
    if (!run.hasRun) return 0;
    std::vector<SymInt> terms;
    for (const NodeId node : graph_.blocks[id].nodes) terms.push_back(ofNode(graph_.nodes[node]));
    const SymInt once = sum(terms);
    if (const std::optional<BlockRun::Total> total = run.total(inference_.env, once)) {
      result_.isUpperBound |= total->isUpperBound;
      return total->amount;
    }
    omitted_.insert(fmt::format("the FLOPs of every iteration of {} but one", owner.op));
    return once;
  }

  SymInt ofNode(const Node& node) {
    SymInt own = 0;
    try {
      own = flopsOf(inference_, node);
    } catch (const Unsupported& error) {
      omitted_.insert(fmt::format("the FLOPs of {}, since {}", node.op, error.what()));
    }
    SymInt dearest = 0;  // Of the branches that data picks from.
    forEachSubgraph(node.args, [&](BlockId block) {
      const SymBool condition = inference_.blocks[block].condition;
      const SymInt inside = ofBlock(node, block);
      if (!inference_.env.dependsOnData(condition)) {
        own += select(condition, inside, 0);
      } else {
        result_.isUpperBound |= !inside.isSameAs(0);
        dearest = max(dearest, inside);
      }
    });
    return own + dearest;
  }

  const Inference& inference_;
  const Graph& graph_;
  Flops result_{0, {}};
  std::set<std::string> omitted_;
};

}  // namespace

Flops countFlops(const Inference& inference) { return FlopWalk(inference).run(); }

}  // namespace metatrace
