#include "metatrace/analysis/explain.h"

#include "metatrace/support/interruption.h"
#include "metatrace/symbolic/substitution.h"
#include "metatrace/tensor/format.h"
#include "search.h"
#include "unguarded.h"
#include "walk.h"

#include <llvm/ADT/STLExtras.h>

namespace metatrace {
namespace {

using namespace analysis;

constexpr size_t kMostSteps = 16;

bool holds(std::span<const SymInt> formulas, SymInt formula) {
  return llvm::any_of(formulas, [&](SymInt each) { return each.isSameAs(formula); });
}

bool mentions(const SymScalar& formula, std::span<const SymInt> symbols) {
  return llvm::any_of(freeSymbols(formula), [&](SymInt symbol) { return holds(symbols, symbol); });
}

/// Follows formulas back through the nodes that only pass them on.
class SizeTracer {
public:
  explicit SizeTracer(const Inference& inference)
      : inference_(inference), graph_(*inference.graph), owners_(graph_.values.size(), kNoId) {
    for (NodeId id = 0; id < graph_.nodes.size(); ++id) {
      checkInterruption();
      forEachSubgraph(graph_.nodes[id].args, [&](BlockId block) {
        for (const ValueId input : graph_.blocks[block].inputs) owners_[input] = id;
      });
    }
  }

  std::vector<Derivation> history(ValueId value, int64_t dim, SymInt formula) const {
    std::vector<Derivation> steps{origin({formula, value, dim, kNoId})};
    for (size_t next = 0; next < steps.size() && steps.size() < kMostSteps; ++next) {
      const Derivation made = steps[next];
      if (made.node == kNoId) continue;
      const std::vector<SymInt> symbols = freeSymbols(made.formula);
      for (const Derivation& part : sizesGivenTo(made)) {
        auto isShown = [&](const Derivation& step) { return step.formula.isSameAs(part.formula); };
        if (steps.size() < kMostSteps && mentions(part.formula, symbols) && llvm::none_of(steps, isShown))
          steps.push_back(origin(part));
      }
    }
    return steps;
  }

private:
  std::vector<Derivation> sizesGivenTo(const Derivation& made) const {
    const Node& node = graph_.nodes[made.node];
    std::vector<Derivation> sizes;
    auto add = [&](ValueId id) {
      const Inferred& value = inference_.values[id];
      const Dims own = sizesOf(value);
      for (int64_t dim = 0; dim < std::ssize(own); ++dim)
        sizes.push_back({own[dim], id, value.tensor() ? dim : -1, kNoId});
    };
    // The result of a subgraph comes from inside it, and its inputs from the node's operands.
    bool isResult = false;
    forEachValue(node.outputs, [&](ValueId id) { isResult |= id == made.value; });
    if (isResult) forEachSubgraph(node.args, [&](BlockId block) { forEachValue(graph_.blocks[block].outputs, add); });
    forEachValue(node.args, add);
    return sizes;
  }

  /// A number could equal another by chance, so it is followed only where one dimension has it, or the same one does.
  std::optional<Derivation> passedFrom(const Derivation& at) const {
    std::vector<Derivation> same = sizesGivenTo(at);
    llvm::erase_if(same, [&](const Derivation& size) { return !size.formula.isSameAs(at.formula); });
    if (same.empty() || at.formula.isSameAs(1)) return std::nullopt;
    if (same.size() == 1 || !at.formula.isConstant()) return same.front();
    const Node& node = graph_.nodes[at.node];
    auto fromEnd = [&](const Derivation& size) {
      return std::ssize(sizesOf(inference_.values[size.value])) - size.dim;
    };
    const bool isAligned = llvm::all_of(same, [&](const Derivation& size) { return fromEnd(size) == fromEnd(at); });
    return isAligned || node.isRegion() ? std::optional(same.front()) : std::nullopt;
  }

  Derivation origin(Derivation at) const {
    for (size_t moves = 0; moves <= graph_.values.size(); ++moves) {
      at.node = owners_[at.value] == kNoId ? graph_.values[at.value].definition : owners_[at.value];
      const std::optional<Derivation> earlier = at.node == kNoId ? std::nullopt : passedFrom(at);
      if (!earlier) break;
      at = *earlier;
    }
    return at;
  }

  const Inference& inference_;
  const Graph& graph_;
  /// For an input of a subgraph, the node that takes the subgraph.
  std::vector<NodeId> owners_;
};

GuardHistory::Effect effectOf(SymBool condition, const ShapeEnv& env) {
  const std::vector<SymInt> symbols = freeSymbols(condition);
  if (symbols.size() != 1) return GuardHistory::Effect::Restricts;
  const Range range = env.range(symbols[0]);
  const Symbol& symbol = *env.asSymbol(symbols[0]);
  auto truthOn = [&](Range part) { return truthWithin(condition, {{symbol.name, part}}); };
  if (range.min && range.min == range.max) {
    const bool excludesSide = truthOn({symbol.range.min, *range.min - 1}) == Truth::False ||
                              truthOn({*range.max + 1, symbol.range.max}) == Truth::False;
    if (excludesSide) return GuardHistory::Effect::Freezes;
  }
  const bool holdsOnSide =
      truthOn({range.min, symbol.range.max}) == Truth::True || truthOn({symbol.range.min, range.max}) == Truth::True;
  return holdsOnSide ? GuardHistory::Effect::Bounds : GuardHistory::Effect::Restricts;
}

/// A file states its guards without their nodes. Propagating without them shows which node asks for the same.
void findNodes(const Inference& inference, std::vector<GuardHistory>& guards) {
  if (llvm::none_of(guards, [](const GuardHistory& entry) { return entry.node == kNoId && !entry.isLayout; })) return;
  try {
    const Unguarded unguarded = withoutChecks(*inference.graph);
    const Inference free = propagate(unguarded.graph, inputSizesAt(inference, {}));
    std::map<std::string, NodeId> needs;
    for (const Guard& guard : free.env.recordedGuards())
      needs.emplace(toString(guard.condition),
                    guard.origin.node == kNoId ? kNoId : unguarded.originals[guard.origin.node]);
    for (GuardHistory& entry : guards)
      if (const auto found = needs.find(toString(entry.guard.condition)); entry.node == kNoId && found != needs.end())
        entry.node = found->second;
  } catch (const ShapeError&) {
    return;  // Its operators need the stated guards.
  }
}

std::vector<GuardHistory> allGuards(const Inference& inference) {
  std::vector<GuardHistory> all;
  for (const Guard& guard : inference.env.guards())
    all.push_back({guard, false, effectOf(guard.condition, inference.env), guard.origin.node});
  for (const Guard& guard : inference.layoutGuards())
    all.push_back({guard, true, GuardHistory::Effect::Restricts, guard.origin.node});
  return all;
}

std::optional<ValueId> findAnyValue(const Graph& graph, std::string_view name) {
  if (const std::optional<ValueId> top = graph.findValue(name)) return top;
  const auto inner = llvm::find_if(graph.values, [&](const Value& value) { return value.name == name; });
  return inner == graph.values.end() ? std::nullopt : std::optional<ValueId>(inner - graph.values.begin());
}

void explainValue(const Inference& inference, ValueId id, Explanation& result) {
  const Inferred& value = inference.values[id];
  const SizeTracer tracer(inference);
  const Dims sizes = sizesOf(value);
  result.value = id;
  for (int64_t index = 0; index < std::ssize(sizes); ++index) {
    const int64_t dim = value.tensor() ? index : -1;
    result.sizes.push_back({dim, tracer.history(id, dim, sizes[index])});
    addFreeSymbols(sizes[index], result.symbols);
  }
  if (const std::optional<SymScalar> scalar = value.scalar()) addFreeSymbols(*scalar, result.symbols);
}

/// The environment proves its guards, so a guard is recognised in one that has only the symbols.
void keepGuard(const Inference& inference, std::string_view subject, std::vector<GuardHistory>& guards) {
  ShapeEnv bare;
  for (const Symbol& symbol : inference.env.symbols()) bare.newSymbol(symbol.name, {});
  auto normalised = [&](std::string_view text) {
    try {
      return toString(bare.parseCondition(text));
    } catch (const Error&) {
      return std::string(text);
    }
  };
  const std::string wanted = normalised(subject);
  llvm::erase_if(guards,
                 [&](const GuardHistory& entry) { return normalised(toString(entry.guard.condition)) != wanted; });
  if (guards.empty()) throw InputError(fmt::format("'{}' is no value, symbol or guard of this graph", subject));
}

}  // namespace

Explanation explain(const Inference& inference, std::string_view subject) {
  Explanation result{.guards = allGuards(inference)};
  const std::optional<ValueId> value = findAnyValue(*inference.graph, subject);
  const Symbol* symbol = inference.env.findSymbol(subject);
  if (subject.empty()) {
    for (const Symbol& each : inference.env.symbols()) result.symbols.push_back(each.value);
  } else if (value || symbol) {
    if (value) explainValue(inference, *value, result);
    if (symbol) addFreeSymbols(symbol->value, result.symbols);
    llvm::erase_if(result.guards,
                   [&](const GuardHistory& entry) { return !mentions(entry.guard.condition, result.symbols); });
  } else {
    keepGuard(inference, subject, result.guards);
    addFreeSymbols(result.guards.front().guard.condition, result.symbols);
  }
  findNodes(inference, result.guards);
  return result;
}

}  // namespace metatrace
