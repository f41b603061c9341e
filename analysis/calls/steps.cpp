#include "metatrace/analysis/steps.h"

#include "calls/outcomes.h"
#include "metatrace/graph/call_log.h"
#include "metatrace/graph/subgraphs.h"
#include "metatrace/support/interruption.h"

#include <llvm/ADT/STLExtras.h>

namespace metatrace {
namespace {

void addSteps(ShapeEnv& env, const CallRecord& call, uint32_t depth, OpenedNode& opened) {
  struct Found {
    std::optional<Decomposition> decomposition;
    std::vector<analysis::Omission> omissions = {};
  };
  if (!mayDecompose(*call.rule, call.modes)) return;
  std::vector<analysis::Omission> omissions;
  const auto paths = analysis::outcomesOf(env, call, omissions, [&] { return Found{analysis::stepsOf(env, call)}; });
  if (paths.empty()) return;
  opened.condition &= paths.front().condition;
  if (!paths.front().answer.decomposition) return;
  for (const Step& step : paths.front().answer.decomposition->steps) {
    InnerCall& inner = opened.calls.emplace_back(InnerCall{step.rule->name, depth, {}});
    forEachTensor(step.results, [&](const MetaTensor& tensor) { inner.tensors.push_back(tensor); });
    addSteps(env, step, depth + 1, opened);
  }
}

}  // namespace

OpenedNode openNode(const Inference& inference, NodeId node) {
  OpenedNode opened{node};
  ShapeEnv env = inference.env;
  if (const LoggedCall* call = inference.calls->of(node)) addSteps(env, *call, 0, opened);
  return opened;
}

std::vector<OpenedNode> openNodes(const Inference& inference, std::span<const NodeId> nodes) {
  std::vector<OpenedNode> all;
  for (const NodeId id : nodes) {
    checkInterruption();
    forEachSubgraph(inference.graph->nodes[id].args, [&](BlockId block) {
      llvm::append_range(all, openNodes(inference, inference.graph->blocks[block].calls));
    });
    if (OpenedNode opened = openNode(inference, id); !opened.calls.empty()) all.push_back(std::move(opened));
  }
  return all;
}

}  // namespace metatrace
