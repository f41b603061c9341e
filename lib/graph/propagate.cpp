#include "metatrace/graph/propagate.h"

#include "diagnostics.h"
#include "inputs.h"
#include "metatrace/tensor/modes.h"

#include <fmt/core.h>

namespace metatrace {
namespace {

bool holds(const Precondition& precondition, Interpreter& interpreter) {
  try {
    return interpreter.env().tryRequire(interpreter.substitution()(precondition.condition), precondition.origin.reason);
  } catch (const ShapeError&) {
    return false;  // It divides by zero at these sizes, which fails in Python too.
  }
}

void run(const Graph& graph, std::span<const InputSizes> sizes, Inference& inference) {
  const ModeScope noGrad({.isGradEnabled = false});
  Interpreter interpreter(graph, inference);
  instantiateInputs(graph, sizes, interpreter, inference);

  const std::vector<NodeId>& nodes = graph.top().nodes;
  auto precondition = graph.preconditions.begin();
  for (size_t position = 0; position <= nodes.size(); ++position) {
    for (; precondition != graph.preconditions.end() && precondition->position <= position; ++precondition) {
      inference.env.setCurrentNode(precondition->origin.node);
      if (!holds(*precondition, interpreter)) throw NodeError(describeFailure(graph, inference, *precondition));
    }
    if (position < nodes.size()) interpreter.run(nodes[position]);
  }
  inference.env.setCurrentNode(Origin::kNoNode);
}

}  // namespace

std::optional<SymScalar> Inferred::scalar() const {
  const Arg arg = Arg::ofResult(result);
  return arg.isNumber() && arg.kind() != Arg::Kind::Complex ? std::optional(arg.scalar()) : std::nullopt;
}

const Inferred& Inference::operator[](std::string_view name) const {
  if (const std::optional<ValueId> value = graph->findValue(name)) return values[*value];
  throw InputError(fmt::format("there is no value named {}", name));
}

std::string Inference::whyUnknown(const Inferred& value) const {
  if (value.gap != kNoId) return gaps[value.gap].reason;
  return value.status == Inferred::Status::NotReached ? "it is no tensor or number, or its subgraph is not run"
                                                      : "it is computed from an input that is no tensor or number";
}

std::map<std::string_view, size_t> Inference::missingOperators() const {
  std::map<std::string_view, size_t> counts;
  for (const Gap& gap : gaps) ++counts[graph->nodes[gap.node].op];
  return counts;
}

Inference propagate(std::shared_ptr<const Graph> graph, std::span<const InputSizes> sizes) {
  Inference inference{std::move(graph), ShapeEnv(), {}, {}, {}, {}};
  inference.values.resize(inference.graph->values.size());
  inference.warnings = inference.graph->warnings;
  try {
    run(*inference.graph, sizes, inference);
  } catch (const NodeError&) {
    throw;
  } catch (const ShapeError& error) {
    throw NodeError(fmt::format("error: the inputs cannot have these sizes: {}", error.what()));
  }
  return inference;
}

}  // namespace metatrace
