#include "metatrace/graph/propagate.h"

#include "call_cache.h"
#include "diagnostics.h"
#include "inputs.h"
#include "metatrace/graph/builder.h"
#include "metatrace/graph/mapped_calls.h"
#include "metatrace/tensor/format.h"
#include "metatrace/tensor/modes.h"

#include <llvm/ADT/STLExtras.h>

namespace metatrace {
namespace {

bool holds(const Node& check, Interpreter& interpreter) {
  try {
    return interpreter.env().tryRequire(interpreter.substitution()(check.condition()), check.origin().reason);
  } catch (const ShapeError&) {
    return false;  // It divides by zero at these sizes, which fails in Python too.
  }
}

void carryLayoutChoices(const Graph& graph, Interpreter& interpreter, Inference& inference) {
  bool isOutside = false;
  for (const Guard& choice : graph.layoutChoices) {
    SymBool condition = false;
    try {
      condition = interpreter.substitution()(choice.condition);
    } catch (const ShapeError&) {
      condition = false;  // It divides by zero at these sizes.
    }
    const Truth truth = inference.env.prove(condition);
    if (truth == Truth::Unknown) inference.layoutChoices.push_back({condition, choice.origin});
    if (truth != Truth::False || std::exchange(isOutside, true)) continue;
    inference.layoutChoices.push_back({false, choice.origin});
    inference.warnings.push_back(
        fmt::format("layouts may differ at these sizes: the trace recorded operators that PyTorch picks where {}",
                    choice.condition));
  }
}

/// A rule gives one example's sizes, but not the strides that it has as a part of the batch.
void doubtMappedLayouts(Inference& inference) {
  for (const auto& [id, call] : findMappedCalls(inference))
    forEachValue(inference.graph->nodes[id].outputs, [&, gap = call.gap](ValueId output) {
      Inferred& value = inference.values[output];
      if (value.tensor() && value.status == Inferred::Status::Exact)
        value = {value.result, Inferred::Status::Recorded, gap};
    });
}

void run(const Graph& graph, std::span<const InputSizes> sizes, Inference& inference) {
  CallCache cache(inference);
  Interpreter interpreter(graph, inference, graph.callCount < CallCache::kFewestNodes ? nullptr : &cache);
  instantiateInputs(graph, sizes.empty() ? graph.defaultSizes : sizes, interpreter, inference);

  auto modesOf = [](const Node& node) {
    return std::tuple(node.isGradEnabled, node.cpuAutocast, node.cudaAutocast, node.castCache, node.defaultDType);
  };
  std::optional<ModeScope> modes;
  const Node* last = nullptr;
  for (const NodeId id : graph.top().nodes) {
    const Node& node = graph.nodes[id];
    if (node.kind == Node::Kind::Check) {
      inference.env.setCurrentNode(node.cause);
      if (!holds(node, interpreter)) throw NodeError(describeFailedCheck(graph, inference, node));
    }
    if (!node.isCall()) continue;
    if (!last || modesOf(*last) != modesOf(node)) modes.emplace(modesAt(siteOf(node), graph.target));
    last = &node;
    interpreter.run(id);
  }
  inference.env.setCurrentNode(Origin::kNoNode);
  carryLayoutChoices(graph, interpreter, inference);
  doubtMappedLayouts(inference);
}

}  // namespace

const Inferred& Inference::operator[](std::string_view name) const {
  if (const std::optional<ValueId> value = graph->findValue(name)) return values[*value];
  throw InputError(fmt::format("there is no value named {}", name));
}

std::vector<Guard> Inference::layoutGuards() const {
  std::vector<Guard> guards = env.layoutGuards();
  for (const Guard& choice : layoutChoices) {
    auto implies = [&](const Guard& guard) {
      return guard.condition.isSameAs(choice.condition) || env.proves((!guard.condition) | choice.condition);
    };
    if (llvm::none_of(guards, implies)) guards.push_back(choice);
  }
  return guards;
}

std::string Inference::whyUnknown(const Inferred& value) const {
  if (value.gap != kNoId) return gaps[value.gap].reason;
  if (value.unrankedDType) return "the model gives no shape for this input";
  return value.status == Inferred::Status::NotReached
             ? "it is no tensor or number, or its subgraph is not run"
             : "it is computed from an input that is no number, nor a tensor of known rank";
}

std::map<std::string_view, size_t> Inference::missingOperators() const {
  std::map<std::string_view, size_t> counts;
  for (const Gap& gap : gaps) {
    const Node& node = graph->nodes[gap.node];
    const bool lacksInnerRule = node.regionKind() == Region::Kind::Call && !node.callee;
    ++counts[lacksInnerRule ? calleeIn(node.args) : node.op];
  }
  return counts;
}

Inference propagate(std::shared_ptr<const Graph> graph, std::span<const InputSizes> sizes) {
  Inference inference{std::move(graph), ShapeEnv(), {}, {}, {}, {}};
  inference.values.resize(inference.graph->values.size());
  inference.blocks.resize(inference.graph->blocks.size());
  inference.blocks[kTopBlock].hasRun = true;
  inference.warnings = inference.graph->warnings;
  inference.calls = std::make_shared<CallLog>(inference.graph->nodes.size());
  try {
    run(*inference.graph, sizes, inference);
  } catch (const NodeError&) {
    throw;
  } catch (const ShapeError& error) {
    throw refusedSizes(fmt::format("the inputs cannot have these sizes: {}", error.what()));
  }
  return inference;
}

}  // namespace metatrace
