#include "metatrace/graph/formulas.h"
#include "metatrace/graph/passes.h"
#include "metatrace/graph/rewriter.h"
#include "metatrace/graph/subgraphs.h"
#include "metatrace/symbolic/substitution.h"
#include "metatrace/tensor/modes.h"
#include "passes/queries.h"

#include <llvm/ADT/STLExtras.h>
#include <llvm/Support/SaveAndRestore.h>

namespace metatrace {
namespace {

/// Propagation passes a subgraph nothing else, and takes nothing else from it.
bool isPassedOn(const Arg& arg) { return arg.kind() == Arg::Kind::Value || arg.isNumber() || arg.isNone(); }

class Inliner {
public:
  explicit Inliner(const Graph& graph) : graph_(graph), rewriter_(graph) {
    auto runsOnce = [](const Node& node) { return node.regionKind() == Region::Kind::Once; };
    auto writes = [](const Node& node) { return node.rule && writesToOperand(*node.rule); };
    if (llvm::any_of(graph.calls(), runsOnce) && llvm::any_of(graph.calls(), writes))
      inference_ = propagateUnsized(graph);
    for (const Node& node : graph.calls()) lastCastCache_ = std::max(lastCastCache_, node.castCache);
  }

  std::shared_ptr<const Graph> run() {
    return rewriter_.run([this](NodeId id) { visit(id); });
  }

private:
  void visit(NodeId id) {
    const Node& node = graph_.nodes[id];
    CallSite site = siteOf(node);
    if (regionModes_ && !isInSubgraph_) {
      site.isGradEnabled = regionModes_->isGradEnabled;
      site.cpuAutocast = regionModes_->cpuAutocast;
      site.cudaAutocast = regionModes_->cudaAutocast;
      site.defaultDType = regionModes_->defaultDType;
      site.castCache = regionModes_->cachesCasts ? castCache_ : 0;
    }
    const std::optional<Modes> modes = isInlinable(node) ? modesOfBody(node, site) : std::nullopt;
    if (!modes) {
      const llvm::SaveAndRestore<bool> inside(isInSubgraph_, true);
      return rewriter_.copy(id, site);
    }
    const Region& region = node.rule->region;
    if (region.function) forgetDataRecords(node.args[region.body].graph());
    uint32_t cache = castCache_ != 0 ? castCache_ : site.castCache;
    if (cache == 0 && modes->isInAutocastBlock) cache = ++lastCastCache_;
    const llvm::SaveAndRestore<uint32_t> caching(castCache_, cache);
    const llvm::SaveAndRestore<std::optional<Modes>> inside(regionModes_, modes);
    rewriter_.splice(id, node.args[region.body].graph(), node.args[region.operands].list());
  }

  /// A call that does not fit its subgraph stays, so that propagation goes on refusing it.
  bool isInlinable(const Node& node) const {
    if (node.regionKind() != Region::Kind::Once || node.rule->mayHaveEffects(node.args)) return false;
    const Region& region = node.rule->region;
    const Arg& operands = node.args[region.operands];
    if ((isInSubgraph_ && region.setModes) || node.args[region.body].kind() != Arg::Kind::Graph || !operands.isList())
      return false;
    const Block& body = graph_.blocks[node.args[region.body].graph()];
    return operands.list().size() == body.inputs.size() && node.takes(body.outputs.size()) &&
           llvm::all_of(operands.list(), isPassedOn) && llvm::all_of(body.outputs, isPassedOn) &&
           !returnsStaleValue(node, body, operands.list());
  }

  /// A value shows its tensor as it was made, and a region's result shows it after any `t_` or `resize_`. Where they
  /// differ, the value cannot stand for the result.
  bool returnsStaleValue(const Node& node, const Block& body, std::span<const Arg> operands) const {
    if (!inference_) return false;
    auto identityOf = [this](const Arg& arg) -> const void* {
      const MetaTensor* tensor = arg.kind() == Arg::Kind::Value ? inference_->values[arg.value()].tensor() : nullptr;
      return tensor ? tensor->identity() : nullptr;
    };
    for (size_t i = 0; i < body.outputs.size(); ++i) {
      const void* result = identityOf(node.outputs[i]);
      const void* returned = identityOf(body.outputs[i]);
      if (!result || !returned || inference_->values[node.outputs[i].value()].status != Inferred::Status::Exact)
        continue;
      if (result != returned) return true;
      for (size_t j = 0; j < operands.size(); ++j)
        if (result == identityOf(Arg::ofValue(body.inputs[j])) && result != identityOf(operands[j])) return true;
    }
    return false;
  }

  /// Absent if they are not known, or if a node cannot hold them.
  std::optional<Modes> modesOfBody(const Node& node, const CallSite& site) const {
    const Modes outside = regionModes_ && !isInSubgraph_ ? *regionModes_ : modesAt(site, graph_.target);
    Modes modes = outside;
    try {
      if (node.rule->region.setModes) node.rule->region.setModes(node.args, modes);
    } catch (const Error&) {
      return std::nullopt;
    }
    return modes.target == outside.target && modes.guardsRanks == outside.guardsRanks ? std::optional(modes)
                                                                                      : std::nullopt;
  }

  /// Every call of a shared subgraph has the same records, whose data-dependent symbols cannot stand for the sizes of
  /// them all. The region's own function allows for that, and inlining takes the function away.
  void forgetDataRecords(BlockId id) {
    auto isData = [this](SymInt symbol) { return graph_.env.asSymbol(symbol)->isUnbacked; };
    auto hasData = [&](const SymScalar& formula) { return llvm::any_of(freeSymbols(formula), isData); };
    for (const NodeId call : graph_.blocks[id].calls) {
      forEachSubgraph(graph_.nodes[call].args, [this](BlockId inner) { forgetDataRecords(inner); });
      forEachValue(graph_.nodes[call].outputs, [&](ValueId value) {
        std::vector<SymScalar> formulas;
        if (const Record* record = graph_.recordOf(value)) addFormulas(*record, formulas);
        if (llvm::any_of(formulas, hasData)) rewriter_.forgetRecord(value);
      });
    }
  }

  const Graph& graph_;
  Rewriter rewriter_;
  /// Only if a call writes to an operand.
  std::optional<Inference> inference_;
  /// Those of the innermost region that is being inlined.
  std::optional<Modes> regionModes_;
  /// That of the outermost autocast block around it, and the highest number in use.
  uint32_t castCache_ = 0, lastCastCache_ = 0;
  /// The new node goes into a subgraph, where it has no modes of its own.
  bool isInSubgraph_ = false;
};

}  // namespace

std::shared_ptr<const Graph> inlineRegions(const Graph& graph) { return Inliner(graph).run(); }

}  // namespace metatrace
