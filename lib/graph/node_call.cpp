#include "node_call.h"

#include "diagnostics.h"
#include "metatrace/graph/subgraphs.h"

#include <fmt/core.h>
#include <llvm/ADT/STLExtras.h>

namespace metatrace {

NodeCall::NodeCall(Interpreter& interpreter, const Node& node)
    : RegionCall(*node.rule, interpreter.env(), node.args, node.outputs), interpreter_(interpreter),
      inference_(interpreter.inference()), graph_(interpreter.graph()), node_(node),
      bindings_(inference_.bindings.size()) {
  inference_.blocks.resize(graph_.blocks.size());  // A Tracer's graph grows.
  interpreter_.loopDepth() += isLoop() ? 1 : 0;
}

NodeCall::~NodeCall() { interpreter_.loopDepth() -= isLoop() ? 1 : 0; }

std::vector<Inferred> NodeCall::run() { return rule().region.function ? rule().region.function(*this) : runBody(); }

std::vector<Inferred> NodeCall::runBlock(BlockId block, std::span<const Inferred> operands) {
  runOf(block) = {};
  if (isLoop()) interpreter_.loopSteps() += graph_.blocks[block].nodes.size() + 1;
  std::vector<Inferred> outputs = interpreter_.runBlock(block, operands);
  runOf(block) = plainRun();
  return outputs;
}

bool NodeCall::suppose(SymBool premise, std::string_view subject, const std::function<bool()>& action) {
  if (env().prove(premise) == Truth::False) return false;
  const uint32_t node = env().setCurrentNode(Origin::kNoNode);
  env().setCurrentNode(node);
  try {
    FactScope scope(env(), premise);
    if (action()) scope.commit();
    return true;
  } catch (const NodeError& error) {
    env().setCurrentNode(node);
    const std::string_view message = error.what();
    if (!env().tryRequire(!premise,
                          fmt::format("otherwise {} fails: {}", subject, message.substr(0, message.find('\n')))))
      throw;
    return false;
  }
}

std::vector<BlockId> NodeCall::blocksFrom(BlockId block) const {
  std::vector<BlockId> blocks{block};
  for (size_t next = 0; next < blocks.size(); ++next)
    for (const NodeId id : graph_.blocks[blocks[next]].nodes)
      forEachSubgraph(graph_.nodes[id].args, [&](BlockId block) { blocks.push_back(block); });
  return blocks;
}

Dims NodeCall::sizesIn(BlockId block) const {
  Dims sizes;
  auto add = [&](ValueId value) {
    if (const MetaTensor* tensor = inference_.values[value].tensor()) sizes.append(tensor->sizes());
    sizes.push_back(-1);
  };
  for (const BlockId each : blocksFrom(block)) {
    llvm::for_each(graph_.blocks[each].inputs, add);
    for (const NodeId id : graph_.blocks[each].nodes) forEachValue(graph_.nodes[id].outputs, add);
  }
  return sizes;
}

std::vector<BlockRun> NodeCall::runsIn(BlockId block) const {
  const std::vector<BlockId> blocks = blocksFrom(block);
  std::vector<BlockRun> runs;
  for (const BlockId each : llvm::drop_begin(blocks)) runs.push_back(inference_.blocks[each]);
  return runs;
}

bool NodeCall::wasChanged(const MetaTensor& tensor) const {
  return interpreter_.changes().count(tensor.identity()) != 0;
}

std::vector<Result> NodeCall::applyCallee(std::span<const Arg> args) {
  if (!node_.callee) throw Unsupported("the operator that it calls has no rule");
  std::vector<Result> results;
  interpreter_.apply(node_, *node_.callee, args, results);
  return results;
}

void NodeCall::warn(std::string_view text) {
  std::string warning = fmt::format("inside {}, {}", describeNode(node_), text);
  if (!llvm::is_contained(inference_.warnings, warning)) inference_.warnings.push_back(std::move(warning));
}

}  // namespace metatrace
