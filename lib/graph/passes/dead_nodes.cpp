#include "metatrace/graph/formulas.h"
#include "metatrace/graph/passes.h"
#include "metatrace/graph/rewriter.h"
#include "metatrace/graph/subgraphs.h"
#include "metatrace/support/interruption.h"
#include "metatrace/symbolic/guarding_nodes.h"
#include "metatrace/symbolic/substitution.h"
#include "passes/queries.h"

#include <llvm/ADT/DenseMap.h>
#include <llvm/ADT/STLExtras.h>

namespace metatrace {
namespace {

bool doesMoreThanReturn(const Node& node) {
  if (node.rule->mayHaveEffects(node.args) || writesToOperand(*node.rule)) return true;
  if (node.regionKind() != Region::Kind::Call) return false;
  const Rule* callee = node.callee;
  return !callee || callee->effects.hasSideEffects || callee->effects.isRandom || writesToOperand(*callee);
}

/// Marks the calls that must stay, and all that those need.
class NeededCalls {
public:
  explicit NeededCalls(const Graph& graph)
      : graph_(graph), inference_(propagateUnsized(graph)), isNeeded_(graph.callCount),
        owners_(graph.callCount, kNoId) {
    for (const DataBinding& binding : graph.dataBindings) boundTo_[binding.symbol.node()] = binding.value;
    hasData_ = llvm::any_of(inference_.env.symbols(), [](const Symbol& symbol) { return symbol.isUnbacked; });
    findEssential(graph.top(), kNoId);
    needArguments(graph.top().outputs);
    needGuards();
    while (!pending_.empty()) {
      checkInterruption();
      const NodeId id = pending_.back();
      pending_.pop_back();
      needAllFor(id);
    }
  }

  bool contains(NodeId id) const { return isNeeded_[id]; }

private:
  void need(NodeId id) {
    if (id >= isNeeded_.size() || isNeeded_[id]) return;
    isNeeded_[id] = true;
    pending_.push_back(id);
  }

  bool isEssential(const Node& node) const {
    if (!node.rule || doesMoreThanReturn(node)) return true;
    // An operator that returns nothing is there for its effects, whether or not its definition states them.
    if (!node.isRegion() && llvm::all_of(node.outputs, [](const Arg& output) { return output.isNone(); })) return true;
    bool isInferred = true;
    forEachValue(node.outputs,
                 [&](ValueId value) { isInferred &= inference_.values[value].status == Inferred::Status::Exact; });
    return !isInferred;
  }

  void findEssential(const Block& block, NodeId owner) {
    for (const NodeId id : block.calls) {
      owners_[id] = owner;
      if (isEssential(graph_.nodes[id])) need(id);
      forEachSubgraph(graph_.nodes[id].args, [&](BlockId inner) { findEssential(graph_.blocks[inner], id); });
    }
  }

  void needGuards() {
    for (const NodeId id : guardingNodes(inference_.env)) need(id);
    for (const Gap& gap : inference_.gaps) need(gap.node);
    for (const Node& node : graph_.nodes) {
      if (node.kind != Node::Kind::Check) continue;
      need(node.cause);
      needArguments(node.args);
    }
    for (const Guard& choice : graph_.layoutChoices) {
      need(choice.origin.node);
      needBindings(choice.condition);
    }
    // What a call states of its own symbols can go with them.
    for (const Guard& fact : inference_.env.facts()) {
      auto isOwn = [&](SymInt symbol) { return inference_.env.asSymbol(symbol)->origin.node == fact.origin.node; };
      if (llvm::none_of(freeSymbols(fact.condition), isOwn)) need(fact.origin.node);
    }
  }

  void needAllFor(NodeId id) {
    const Node& node = graph_.nodes[id];
    need(owners_[id]);
    needArguments(node.args);
    forEachValue(node.outputs, [this](ValueId value) { needSymbolsOf(value); });
    // The rules of other regions compare all the values of a body, as between two iterations.
    const bool isOpen = node.regionKind() == Region::Kind::Once || node.regionKind() == Region::Kind::Branch;
    forEachSubgraph(node.args, [&](BlockId inner) {
      needArguments(graph_.blocks[inner].outputs);
      if (!isOpen) llvm::for_each(graph_.blocks[inner].calls, [this](NodeId call) { need(call); });
    });
  }

  void needArguments(std::span<const Arg> args) {
    forEachValue(args, [this](ValueId value) { need(graph_.values[value].definition); });
    if (boundTo_.empty()) return;
    std::vector<SymScalar> formulas;
    addFormulas(args, formulas);
    for (const SymScalar& formula : formulas) needBindings(formula);
  }

  /// A formula of the graph takes each data-dependent symbol from the value that it is bound to.
  void needBindings(const SymScalar& formula) {
    for (const SymInt symbol : freeSymbols(formula))
      if (const auto found = boundTo_.find(symbol.node()); found != boundTo_.end())
        need(graph_.values[found->second].definition);
  }

  /// A value may have another call's symbol without being computed from it, as when two calls count one mask.
  void needSymbolsOf(ValueId id) {
    std::vector<SymScalar> formulas;
    if (const Record* record = graph_.recordOf(id); record && !boundTo_.empty()) addFormulas(*record, formulas);
    for (const SymScalar& formula : formulas) needBindings(formula);
    if (!hasData_) return;

    const Inferred& value = inference_.values[id];
    formulas.clear();
    if (const MetaTensor* tensor = value.tensor()) addFormulas(TensorRecord{tensor->meta(), {}}, formulas);
    if (const std::optional<SymScalar> scalar = value.scalar()) formulas.push_back(*scalar);
    for (const SymScalar& formula : formulas)
      for (const SymInt found : freeSymbols(formula))
        if (const Symbol& symbol = *inference_.env.asSymbol(found); symbol.isUnbacked) need(symbol.origin.node);
  }

  const Graph& graph_;
  const Inference inference_;
  /// By call.
  std::vector<bool> isNeeded_;
  /// By call, the one whose subgraph it is in.
  std::vector<NodeId> owners_;
  std::vector<NodeId> pending_;
  llvm::DenseMap<const detail::Node*, ValueId> boundTo_;
  bool hasData_ = false;
};

}  // namespace

std::shared_ptr<const Graph> removeDeadNodes(const Graph& graph) {
  const NeededCalls needed(graph);
  Rewriter rewriter(graph);
  return rewriter.run([&](NodeId id) {
    if (!graph.nodes[id].isCall() || needed.contains(id)) rewriter.copy(id);
  });
}

}  // namespace metatrace
