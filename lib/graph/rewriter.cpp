#include "metatrace/graph/rewriter.h"

#include "metatrace/graph/formulas.h"
#include "metatrace/graph/verifier.h"
#include "metatrace/ops/map_args.h"
#include "metatrace/symbolic/replay.h"
#include "metatrace/symbolic/substitution.h"
#include "names.h"

#include <fmt/core.h>
#include <llvm/ADT/DenseMap.h>
#include <llvm/ADT/DenseSet.h>
#include <llvm/ADT/STLExtras.h>
#include <llvm/ADT/SmallVector.h>

namespace metatrace {

class Rewriter::State {
public:
  State(const Graph& old, const RuleTable& rules)
      : old_(old), builder_(rules), formulas_(builder_.env()), values_(old.values.size()),
        heirs_(old.values.size(), kNoId), dropPoints_(old.values.size(), kNever), isRecordForgotten_(old.values.size()),
        nodes_(old.callCount, kNoId), records_(old.records.size(), kNoId) {
    // Terms are sorted by order of creation, so the formulas keep their form only if they are made in the same order.
    for (const SymScalar& part : partsInOrder(old.env, formulasOf(old))) formulas_(part);
    builder_.reserve(old.nodes.size(), old.values.size(), old.records.size());
  }

  const Graph& old() const { return old_; }
  GraphBuilder& builder() { return builder_; }
  NodeId nodeOf(NodeId old) const { return old < nodes_.size() ? nodes_[old] : kNoId; }
  void forward(ValueId old, const Arg& replacement) { values_[old] = replacement; }
  void forgetRecord(ValueId old) { isRecordForgotten_[old] = true; }

  std::shared_ptr<const Graph> run(const std::function<void(NodeId)>& visit) {
    if (visit_) throw InputError("a Rewriter runs only once");
    visit_ = visit;
    open_.push_back({kTopBlock});
    for (const Input& input : old_.inputs) {
      Input details = input;
      details.target = text(input.target);
      details.elements = map(input.elements);
      adopt(input.value, builder_.addInput(old_.values[input.value].name, std::move(details)));
    }
    visitNodes(old_.top());
    const std::span<const Arg> outputs = map(old_.top().outputs);
    carryGuards();
    carryDataBindings();
    carryLifetimes();
    carryDescription();
    std::shared_ptr<const Graph> result = builder_.finish({outputs.begin(), outputs.end()});
    verifyGraph(*result);
    return result;
  }

  Arg map(const Arg& arg) { return map({&arg, 1}).front(); }

  void copy(NodeId id, const CallSite& site) {
    const Node& node = old_.nodes[id];
    if (node.kind == Node::Kind::Check) return checks_.push_back({id, position()});
    if (!node.isCall()) throw InputError("a drop is carried along, and cannot be copied");
    const std::span<const Arg> args = map(node.args);
    nodes_[id] = builder_.addCallLike(node, args, defineResults(node), kept(site), ownName(node));
  }

  void replace(NodeId id, std::string_view op, std::span<const NamedArg> args) {
    const Node& node = call(id);
    nodes_[id] = builder_.addCall(op, args, defineResults(node), kept(siteOf(node)), ownName(node));
  }

  Arg add(NodeId id, std::string_view op, std::span<const NamedArg> args) {
    const Arg result = Arg::ofValue(builder_.addValue(unusedName(stemOf(op))));
    const NodeId added = builder_.addCall(op, args, {&result, 1}, kept(siteOf(call(id))));
    if (nodes_[id] == kNoId) nodes_[id] = added;
    return result;
  }

  void splice(NodeId id, BlockId bodyId, std::span<const Arg> operands) {
    const Node& node = call(id);
    const Block& body = old_.blocks[bodyId];
    if (operands.size() != body.inputs.size() || (!body.outputs.empty() && body.outputs.size() != node.outputs.size()))
      throw InputError(fmt::format("the subgraph of {} does not fit its operands or its results", node.op));
    for (size_t i = 0; i < operands.size(); ++i) values_[body.inputs[i]] = map(operands[i]);
    for (size_t i = 0; i < body.outputs.size(); ++i)
      if (body.outputs[i].kind() == Arg::Kind::Value && !node.outputs[i].isNone())
        if (ValueId& heir = heirs_[body.outputs[i].value()]; heir == kNoId) heir = node.outputs[i].value();
    visitNodes(body);
    for (size_t i = 0; i < body.outputs.size(); ++i)
      if (!node.outputs[i].isNone()) values_[node.outputs[i].value()] = map(body.outputs[i]);
  }

private:
  static constexpr size_t kNever = SIZE_MAX;

  struct OpenBlock {
    BlockId old;
    /// The names that the old block has, which no other value may take. They are listed at the first need.
    std::optional<llvm::DenseSet<llvm::StringRef>> reserved = std::nullopt;
  };

  const Node& call(NodeId id) const {
    if (id >= old_.callCount) throw InputError(fmt::format("node {} is no call", id));
    return old_.nodes[id];
  }

  size_t position() const { return builder_.graph().top().calls.size(); }

  std::string_view text(std::string_view old) {
    if (old.empty()) return "";
    if (const auto found = texts_.find(old); found != texts_.end()) return *found;
    return *texts_.insert(builder_.arena().save(old)).first;
  }

  CallSite kept(CallSite site) {
    site.location = {text(site.location.module), text(site.location.source)};
    return site;
  }

  std::string_view ownName(const Node& node) const {
    return node.name == old_.usualName(node.outputs) ? std::string_view() : node.name;
  }

  std::span<const Arg> map(std::span<const Arg> args) {
    return mapArgs(builder_.arena(), args, [this](const Arg& arg) { return mapItem(arg); });
  }

  Arg mapItem(const Arg& arg) {
    switch (arg.kind()) {
    case Arg::Kind::Value:
      if (!values_[arg.value()])
        throw InputError(fmt::format("the value {} is used, but was removed", old_.values[arg.value()].name));
      return *values_[arg.value()];
    case Arg::Kind::Graph: return Arg::ofGraph(copyBlock(arg.graph()));
    case Arg::Kind::Int:
    case Arg::Kind::Bool:
    case Arg::Kind::Float: return Arg::ofScalar(formulas_(arg.scalar()));
    default: return arg;
    }
  }

  void visitNodes(const Block& block) {
    for (const NodeId id : block.nodes) {
      if (old_.nodes[id].kind == Node::Kind::Drop)
        forEachValue(old_.nodes[id].args, [&](ValueId value) { dropPoints_[value] = position(); });
      else
        visit_(id);
    }
  }

  BlockId copyBlock(BlockId id) {
    const Block& block = old_.blocks[id];
    const BlockId copied = builder_.beginBlock();
    open_.push_back({id});
    for (const ValueId input : block.inputs) adopt(input, builder_.addInput(old_.values[input].name));
    visitNodes(block);
    const std::span<const Arg> outputs = map(block.outputs);
    builder_.endBlock({outputs.begin(), outputs.end()});
    open_.pop_back();
    return copied;
  }

  std::string unusedName(llvm::StringRef stem) {
    OpenBlock& open = open_.back();
    if (!open.reserved) {
      auto reserve = [&](ValueId value) { open.reserved->insert(old_.values[value].name); };
      open.reserved.emplace();
      llvm::for_each(old_.blocks[open.old].inputs, reserve);
      for (const NodeId id : old_.blocks[open.old].calls) forEachValue(old_.nodes[id].outputs, reserve);
    }
    return names_.next(stem,
                       [&](std::string_view name) { return open.reserved->contains(name) || builder_.find(name); });
  }

  llvm::SmallVector<Arg, 4> defineResults(const Node& node) {
    llvm::SmallVector<Arg, 4> results;
    for (const Arg& output : node.outputs) {
      if (output.isNone()) {
        results.emplace_back();
        continue;
      }
      ValueId outermost = output.value();
      while (heirs_[outermost] != kNoId) outermost = heirs_[outermost];
      const Value& named = old_.values[outermost];
      const bool isOwn = named.block == open_.back().old && !builder_.find(named.name);
      const ValueId value = isOwn ? builder_.addValue(named.name) : builder_.addValue(unusedName(named.name));
      adopt(output.value(), value);
      results.push_back(Arg::ofValue(value));
    }
    return results;
  }

  /// The record and the mark of a spliced call's result go before those of the value that its subgraph returns.
  void adopt(ValueId old, ValueId value) {
    values_[old] = Arg::ofValue(value);
    ValueId recorded = kNoId;
    for (ValueId each = old; each != kNoId; each = heirs_[each]) {
      if (old_.values[each].record != kNoId && !isRecordForgotten_[each]) recorded = each;
      if (old_.values[each].mark) builder_.mark(value, *old_.values[each].mark);
    }
    if (recorded == kNoId) return;
    uint32_t& record = records_[old_.values[recorded].record];
    if (record == kNoId) record = builder_.addRecord(translate(*old_.recordOf(recorded)));
    builder_.setRecord(value, record);
  }

  Record translate(Record record) {
    if (auto* scalar = std::get_if<SymScalar>(&record)) *scalar = formulas_(*scalar);
    if (auto* tensor = std::get_if<TensorRecord>(&record)) tensor->meta = substituted(tensor->meta, formulas_);
    if (auto* type = std::get_if<TypeRecord>(&record); type && type->sizes)
      for (SymInt& size : *type->sizes) size = formulas_(size);
    return record;
  }

  /// Where the node is gone, the reason says what and where it was.
  Origin translate(const Origin& origin) const {
    if (origin.node >= old_.callCount || nodes_[origin.node] != kNoId) return {nodeOf(origin.node), origin.reason};
    const Node& node = old_.nodes[origin.node];
    return {kNoId, fmt::format("{}{}{}: {}", node.location.source, node.location.source.empty() ? "" : ": ", node.op,
                               origin.reason)};
  }

  void carryGuards() {
    for (const auto& [id, after] : checks_)
      builder_.addCheck(formulas_(old_.nodes[id].condition()), translate(old_.nodes[id].origin()), after);
    for (const Guard& choice : old_.layoutChoices)
      builder_.addLayoutChoice({formulas_(choice.condition), translate(choice.origin)});
    for (const Symbol& symbol : old_.env.symbols())
      setOriginNode(builder_.env(), symbol.name, nodeOf(symbol.origin.node));
  }

  /// kNoId if it was removed, or became a literal.
  ValueId valueOf(ValueId old) const {
    return values_[old] && values_[old]->kind() == Arg::Kind::Value ? values_[old]->value() : kNoId;
  }

  void carryDataBindings() {
    for (const DataBinding& binding : old_.dataBindings)
      if (const ValueId value = valueOf(binding.value); value != kNoId)
        builder_.bindData(
            {builder_.env().findSymbol(old_.env.asSymbol(binding.symbol)->name)->value, value, binding.dim});
  }

  /// A value lives as long as any of the old top-level values that it stands for. One that stands for none lives until
  /// its last use, as it would inside a subgraph.
  void carryLifetimes() {
    if (!old_.hasLifetimes) return;
    builder_.recordLifetimes();
    std::vector<size_t> points(builder_.graph().values.size());
    for (ValueId old = 0; old < old_.values.size(); ++old)
      if (const ValueId value = valueOf(old); value != kNoId && old_.values[old].block == kTopBlock)
        points[value] = std::max(points[value], dropPoints_[old]);
    for (ValueId value = 0; value < points.size(); ++value)
      if (points[value] != kNever) builder_.drop(value, points[value]);
  }

  void carryDescription() {
    for (const OutputRole& role : old_.outputRoles) builder_.addOutputRole(role);
    for (const std::string& warning : old_.warnings) builder_.addWarning(warning);
    for (const Remark& remark : old_.remarks) builder_.addRemark(remark);
    builder_.setOldGradients(old_.oldGradients);
    builder_.setDefaultSizes(old_.defaultSizes);
    builder_.setTarget(old_.target);
    builder_.setPickedFor(old_.pickedFor);
    builder_.setHasRecordedOffsets(old_.hasRecordedOffsets);
    builder_.setHasPureCalls(old_.hasPureCalls);
  }

  const Graph& old_;
  GraphBuilder builder_;
  Substitution formulas_;
  std::function<void(NodeId)> visit_;
  std::vector<OpenBlock> open_;

  // By old value.
  std::vector<std::optional<Arg>> values_;
  /// For one that a spliced subgraph returns, the result that it becomes.
  std::vector<ValueId> heirs_;
  /// How many top-level calls the new graph had at its drop.
  std::vector<size_t> dropPoints_;
  std::vector<bool> isRecordForgotten_;

  /// By old call, and by old record.
  std::vector<uint32_t> nodes_, records_;
  /// The checks that were copied, each with the number of top-level calls before it. Their causes may come later.
  std::vector<std::pair<NodeId, size_t>> checks_;
  llvm::DenseSet<llvm::StringRef> texts_;
  FreshNames names_;
};

Rewriter::Rewriter(const Graph& graph, const RuleTable& rules) : state_(std::make_unique<State>(graph, rules)) {}

Rewriter::~Rewriter() = default;

std::shared_ptr<const Graph> Rewriter::run(const std::function<void(NodeId)>& visit) { return state_->run(visit); }

Arg Rewriter::map(const Arg& old) { return state_->map(old); }

void Rewriter::forward(ValueId old, const Arg& replacement) { state_->forward(old, replacement); }

void Rewriter::copy(NodeId old) { state_->copy(old, siteOf(state_->old().nodes[old])); }

void Rewriter::copy(NodeId old, const CallSite& site) { state_->copy(old, site); }

void Rewriter::replace(NodeId old, std::string_view op, std::span<const NamedArg> args) {
  state_->replace(old, op, args);
}

Arg Rewriter::add(NodeId old, std::string_view op, std::span<const NamedArg> args) {
  return state_->add(old, op, args);
}

void Rewriter::splice(NodeId old, BlockId body, std::span<const Arg> operands) { state_->splice(old, body, operands); }

void Rewriter::forgetRecord(ValueId old) { state_->forgetRecord(old); }

NodeId Rewriter::nodeOf(NodeId old) const { return state_->nodeOf(old); }

GraphBuilder& Rewriter::builder() { return state_->builder(); }

}  // namespace metatrace
