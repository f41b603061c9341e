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
  const bool isBuiltin = counter && node.schema && (node.control || RuleTable::builtin().find(node.op));
  return isBuiltin ? counter(Call(inference, node)) : 0;
}

/// Absent unless a tensor's size says how often the loop runs, and every iteration has the same sizes.
std::optional<SymInt> iterationsOf(const Inference& inference, const Node& node) {
  const Call call(inference, node);
  if (node.op == "onnx.Scan.9") {
    const std::span<const Arg> inputs = call.arg("inputs").list();
    const std::span<const Arg> axes = call.arg("scan_input_axes").list();
    const MetaTensor* first = tensorOf(inference, inputs[inputs.size() - call.integer(call.arg("num_scan_inputs"))]);
    return first ? std::optional(first->size(axes.empty() ? 0 : call.integer(axes[0]))) : std::nullopt;
  }
  const Arg& sequences = call.arg("xs");
  const bool isCounted = !sequences.isNone() && stemOf(node.op) != "associative_scan" && !sequences.list().empty();
  const MetaTensor* first = isCounted ? tensorOf(inference, sequences.list().front()) : nullptr;
  return first ? std::optional(first->size(0)) : std::nullopt;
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

  bool wasRun(const Block& block) const {
    bool isReached = block.inputs.empty();
    for (const ValueId input : block.inputs)
      isReached |= inference_.values[input].status != Inferred::Status::NotReached;
    return isReached;
  }

  SymInt ofBlock(BlockId id) {
    if (!wasRun(graph_.blocks[id])) return 0;
    std::vector<SymInt> terms;
    for (const NodeId node : graph_.blocks[id].nodes) terms.push_back(ofNode(graph_.nodes[node]));
    return sum(terms);
  }

  SymInt ofLoop(const Node& node, SymInt once) {
    if (once.isSameAs(0)) return 0;
    if (const std::optional<SymInt> iterations = iterationsOf(inference_, node)) return once * *iterations;
    omitted_.insert(fmt::format("the FLOPs of every iteration of {} but one", node.op));
    return once;
  }

  SymInt ofNode(const Node& node) {
    SymInt own = 0;
    try {
      own = flopsOf(inference_, node);
    } catch (const Unsupported& error) {
      omitted_.insert(fmt::format("the FLOPs of {}, since {}", node.op, error.what()));
    }
    if (!node.control) return own;
    SymInt inside = 0;
    forEachSubgraph(node.args, [&](BlockId block) {
      inside = isBranch(node) ? max(inside, ofBlock(block)) : inside + ofBlock(block);
    });
    return own + (isLoop(node) ? ofLoop(node, inside) : inside);
  }

  const Inference& inference_;
  const Graph& graph_;
  Flops result_{0, {}};
  std::set<std::string> omitted_;
};

}  // namespace

Flops countFlops(const Inference& inference) { return FlopWalk(inference).run(); }

}  // namespace metatrace
