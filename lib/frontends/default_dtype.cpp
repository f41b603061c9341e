#include "metatrace/frontends/exports.h"
#include "metatrace/graph/formulas.h"
#include "metatrace/graph/subgraphs.h"
#include "metatrace/ops/map_args.h"

namespace metatrace {
namespace {

const TensorRecord* tensorRecordOf(const Graph& graph, ValueId value) {
  return std::get_if<TensorRecord>(graph.recordOf(value));
}

/// The dtype of the first result that the call's rule gives under that default, from the records of its operands.
std::optional<DType> resultUnder(DType defaultDType, const Graph& graph, const Node& node) {
  ShapeEnv env;
  Substitution imported(env);
  ArgArena arena;
  const ModeScope scope({.target = graph.target, .defaultDType = defaultDType});
  auto operandFor = [&](const Arg& arg) {
    if (arg.isNumber() && arg.kind() != Arg::Kind::Complex) return Arg::ofScalar(imported(arg.scalar()));
    if (arg.kind() != Arg::Kind::Value) return arg;
    const Record* record = graph.recordOf(arg.value());
    if (const auto* scalar = std::get_if<SymScalar>(record)) return Arg::ofScalar(imported(*scalar));
    const auto* tensor = std::get_if<TensorRecord>(record);
    if (!tensor) return Arg(env.newUnbackedFloat("a number from data, which has no record"));
    return Arg(arena.save(MetaTensor::strided(env, substituted(tensor->meta, imported), tensor->device)));
  };
  std::vector<Result> results;
  try {
    applyRule(*node.rule, env, mapArgs(arena, node.args, operandFor), results);
  } catch (const Error&) {
    return std::nullopt;  // Propagation reports it.
  }
  const auto* tensor = results.empty() ? nullptr : std::get_if<MetaTensor>(&results.front());
  return tensor ? std::optional(tensor->dtype()) : std::nullopt;
}

/// For speed, no rule is tried with a `dtype` argument, or with a floating operand that has dimensions.
bool mayTakeDefault(const Graph& graph, const Node& node) {
  bool isSettled = false;
  for (const Arg& arg : node.args) isSettled |= arg.kind() == Arg::Kind::DType;
  forEachValue(node.args, [&](ValueId value) {
    const TensorRecord* operand = tensorRecordOf(graph, value);
    isSettled |= operand && isInexact(operand->meta.dtype) && !operand->meta.sizes.empty();
  });
  return !isSettled;
}

/// Absent unless the call, or one in its subgraphs, shows another default than float32.
std::optional<DType> defaultShownBy(const Graph& graph, const Node& node) {
  std::optional<DType> shown;
  if (node.isRegion()) {
    forEachSubgraph(node.args, [&](BlockId block) {
      for (const NodeId inner : graph.blocks[block].calls)
        shown = shown ? shown : defaultShownBy(graph, graph.nodes[inner]);
    });
    return shown;
  }
  if (!node.rule || node.outputs.empty() || node.outputs[0].isNone()) return shown;
  const TensorRecord* result = tensorRecordOf(graph, node.outputs[0].value());
  if (!result) return shown;
  const DType recorded = result->meta.dtype;
  const DType real = toReal(recorded);
  if ((real != DType::Float64 && real != DType::Float16 && real != DType::BFloat16) || !mayTakeDefault(graph, node))
    return shown;
  if (resultUnder(DType::Float32, graph, node) != recorded && resultUnder(real, graph, node) == recorded) shown = real;
  return shown;
}

}  // namespace

void findDefaultDTypes(GraphBuilder& builder) {
  const Graph& graph = builder.graph();
  for (const NodeId id : graph.top().calls)
    if (const std::optional<DType> shown = defaultShownBy(graph, graph.nodes[id])) builder.setDefaultDType(id, *shown);
}

}  // namespace metatrace
