// Adds up the calls' FLOPs and traffic, through branches and loops.

#include "calls/work.h"
#include "metatrace/analysis/memory.h"
#include "metatrace/graph/call_log.h"
#include "metatrace/graph/mapped_calls.h"
#include "metatrace/graph/subgraphs.h"
#include "metatrace/support/interruption.h"
#include "metatrace/symbolic/extremes.h"
#include "metatrace/tensor/format.h"

#include <llvm/ADT/DenseMap.h>
#include <range/v3/range/conversion.hpp>
#include <range/v3/view/map.hpp>
#include <range/v3/view/transform.hpp>

#include <set>

namespace metatrace {
namespace {

using namespace analysis;

/// A built-in operator without a cost makes no product. Nothing says so of a user's.
bool isCostExpected(const Rule& rule) {
  const Rule* builtin = RuleTable::builtin().find(rule.name);
  return !builtin || builtin->flops || builtin->steps;
}

class WorkWalk {
public:
  explicit WorkWalk(const Inference& inference)
      : inference_(inference), env_(inference.env), graph_(*inference.graph) {}

  Flops run() {
    for (const NodeId id : graph_.top().calls) {
      checkInterruption();
      Work work = ofNode(id);
      for (const auto count : kCounts) work.*count = bounded(work.*count, count);
      if (!work.flops.isSameAs(0)) result_.byNode.emplace_back(id, work.flops);
      if (!work.bytesRead.isSameAs(0) || !work.bytesWritten.isSameAs(0))
        result_.traffic.push_back({id, work.bytesRead, work.bytesWritten});
    }
    result_.total = sum(result_.byNode | ranges::views::values | ranges::to_vector);
    result_.bytesRead = sum(result_.traffic | ranges::views::transform(&NodeTraffic::bytesRead) | ranges::to_vector);
    result_.bytesWritten =
        sum(result_.traffic | ranges::views::transform(&NodeTraffic::bytesWritten) | ranges::to_vector);

    for (const auto& [op, count] : inference_.missingOperators())
      omit(fmt::format("the FLOPs and the traffic of {}, which could not be inferred", op));
    if (!graph_.remarksOf(Remark::Kind::Overcount).empty()) result_.isUpperBound = result_.isTrafficUpperBound = true;
    result_.notCounted = {"the FLOPs of anything but matrix products, convolutions and attention"};
    result_.notCounted.insert(result_.notCounted.end(), omitted_.begin(), omitted_.end());
    return std::move(result_);
  }

private:
  void omit(std::string phrase, bool isAtExample = true) {
    omitted_.insert(std::move(phrase));
    result_.isComplete &= !isAtExample;
  }

  void noteBound(SymInt Work::*count) {
    (count == &Work::flops ? result_.isUpperBound : result_.isTrafficUpperBound) = true;
  }

  SymInt bounded(SymInt amount, SymInt Work::*count) {
    const std::optional<SymInt> bound = env_.dependsOnData(amount) ? boundOverData(env_, amount) : std::nullopt;
    if (bound) noteBound(count);
    return bound.value_or(amount);
  }

  Work ofCall(const LoggedCall& call) {
    const auto [entry, isNew] = byCall_.try_emplace(&call);
    if (!isNew) return entry->second;
    entry->second = workOf(env_, call);
    for (const Omission& omission : std::exchange(entry->second.omissions, {}))
      omit("the FLOPs of " + describe(omission), env_.likely(omission.condition));
    const Rule& rule = *call.rule;
    if (!rule.flops && !rule.steps && !rule.region && isCostExpected(rule))
      omit(fmt::format("the FLOPs of {}, since its definition gives no cost", rule.name));
    return entry->second;
  }

  /// Over all its runs.
  Work ofBlock(const Node& owner, BlockId id) {
    std::vector<Work> parts;
    for (const NodeId node : graph_.blocks[id].calls) parts.push_back(ofNode(node));
    Work work;
    for (const auto count : kCounts) {
      // What runs inside a kernel moves no memory of its own.
      if (count != &Work::flops && owner.regionKind() == Region::Kind::Fused) continue;
      work.*count = sum(parts | ranges::views::transform(count) | ranges::to_vector);
      const std::optional<BlockRun::Total> total = inference_.blocks[id].total(env_, work.*count);
      if (total && total->isUpperBound) noteBound(count);
      if (total)
        work.*count = total->amount;
      else
        omit(fmt::format("the {} of every iteration of {} but one", count == &Work::flops ? "FLOPs" : "traffic",
                         owner.op),
             count == &Work::flops);
    }
    return work;
  }

  Work ofNode(NodeId id) {
    Work work = ofOneExample(id);
    const auto mapped = mapped_.find(id);
    if (mapped == mapped_.end()) return work;
    for (const auto count : kCounts) {
      work.*count *= mapped->second.examples;
      // An operand that is not mapped is read once, and a subgraph may have calls on such operands alone.
      if (!(work.*count).isSameAs(0) && (count != &Work::flops || graph_.nodes[id].isRegion())) noteBound(count);
    }
    return work;
  }

  Work ofOneExample(NodeId id) {
    const Node& node = graph_.nodes[id];
    const LoggedCall* call = inference_.calls->of(id);
    Work work = call ? ofCall(*call) : Work();
    if (!node.isRegion()) return work;
    if (node.regionKind() != Region::Kind::Fused && node.regionKind() != Region::Kind::Call) work = {work.flops};
    Work costliest;  // Of the branches that data picks from.
    forEachSubgraph(node.args, [&](BlockId block) {
      const BlockRun& run = inference_.blocks[block];
      if (!run.hasRun) return;
      const Work inside = ofBlock(node, block);
      for (const auto count : kCounts) {
        if (!env_.dependsOnData(run.condition)) {
          work.*count += select(run.condition, inside.*count, 0);
        } else if (!(inside.*count).isSameAs(0)) {
          noteBound(count);
          costliest.*count = max(costliest.*count, inside.*count);
        }
      }
    });
    for (const auto count : kCounts) work.*count += costliest.*count;
    return work;
  }

  const Inference& inference_;
  ShapeEnv env_;
  const Graph& graph_;
  const std::map<NodeId, MappedCall> mapped_ = findMappedCalls(inference_);
  Flops result_{0, {}};
  llvm::DenseMap<const LoggedCall*, Work> byCall_;
  std::set<std::string> omitted_;
};

}  // namespace

Flops countFlops(const Inference& inference) { return WorkWalk(inference).run(); }

}  // namespace metatrace
