#include "metatrace/symbolic/shape_env.h"

#include "bounds.h"
#include "conditions.h"
#include "context.h"
#include "learning.h"
#include "metatrace/symbolic/guarding_nodes.h"
#include "metatrace/symbolic/parser.h"
#include "metatrace/symbolic/substitution.h"
#include "numeric.h"
#include "polynomial.h"
#include "prover.h"
#include "rebuild.h"

#include <llvm/ADT/STLExtras.h>

namespace metatrace {

using detail::Context;
using detail::Kind;
using detail::Node;
using detail::Operand;

namespace {

void checkOwner(const Context& context, const Node* node) {
  if (node && node->context && node->context != &context) detail::throwMixedEnvironments();
}

/// An equivalent condition that reads better and teaches more: `min(a, b) >= 5` as two bounds, `(h + 1) // 2 != 1` as
/// `h >= 3`, and `(-h) % 4 <= 0` as `h % 4 == 0`.
SymBool plainer(const Node* condition) {
  if (!detail::isComparison(condition->kind)) return SymBool(condition);
  const Node* operand = condition->operands()[0].node;
  const SymInt value(operand);
  const int64_t bound = condition->value;
  if (operand->kind == (condition->kind == Kind::AtLeast ? Kind::Min : Kind::Max) && condition->kind <= Kind::AtMost) {
    SymBool each = true;
    for (const Operand& part : operand->operands())
      each &= detail::compare(condition->kind, detail::intOf(part), bound);
    return each;
  }
  if ((operand->kind != Kind::FloorDiv && operand->kind != Kind::Mod) || operand->operands()[1].node)
    return SymBool(condition);
  if (operand->kind == Kind::Mod && condition->kind == Kind::Equal && bound == 0 &&
      detail::Polynomial(operand->intAt(0)).terms().size() == 1 && detail::splitPrimitive(operand->intAt(0)).scale < 0)
    return mod(-operand->intAt(0), operand->intAt(1)) == 0;
  const detail::Interval interval = detail::intervalOf(value);
  if (condition->kind == Kind::NotEqual && interval.lo == bound) return value > bound;
  if (condition->kind == Kind::NotEqual && interval.hi == bound) return value < bound;
  const bool leavesOne = (condition->kind == Kind::AtMost && interval.lo == bound) ||
                         (condition->kind == Kind::AtLeast && interval.hi == bound);
  return leavesOne ? value == bound : SymBool(condition);
}

/// Calls `record` with each part of a condition that still needs stating: conjuncts one by one, and a disjunction
/// without its refuted cases.
void forEachOpenPart(SymBool condition, llvm::function_ref<void(SymBool)> record) {
  if (detail::proves(condition)) return;
  const Node* node = condition.node();
  if (const SymBool plain = node ? plainer(node) : condition; !plain.isSameAs(condition) && !plain.isConstant())
    return forEachOpenPart(plain, record);
  if (node && node->kind == Kind::And) {
    for (const Operand& part : node->operands()) forEachOpenPart(detail::boolOf(part), record);
    return;
  }
  if (node && node->kind == Kind::Or) {
    SymBool open = false;
    for (const Operand& part : node->operands())
      if (detail::prove(detail::boolOf(part)) != Truth::False) open |= detail::boolOf(part);
    if (!open.isConstant() && !open.isSameAs(condition)) return forEachOpenPart(open, record);
  }
  record(condition);
}

void noteGuardingNode(Context& context) {
  std::vector<uint32_t>& nodes = context.guardingNodes;
  if (context.currentNode != Origin::kNoNode && (nodes.empty() || nodes.back() != context.currentNode))
    nodes.push_back(context.currentNode);
}

void establish(Context& context, std::vector<Guard>& list, SymBool condition, const Origin& origin) {
  checkOwner(context, condition.node());
  forEachOpenPart(condition, [&](SymBool part) {
    list.push_back({part, origin});
    if (&list == &context.guards) noteGuardingNode(context);
    context.revise();
    detail::learn(part);
  });
}

void recordLayoutGuard(Context& context, SymBool condition, uint32_t node, std::string_view reason) {
  forEachOpenPart(condition, [&](SymBool part) {
    if (!context.layoutConditions.insert(part.node()).second) return;
    context.layoutGuards.push_back({part, {node, std::string(reason)}});
    noteGuardingNode(context);
    context.revise();
  });
}

std::vector<Guard> takeFrom(std::vector<Guard>& list, size_t first) {
  std::vector<Guard> taken(list.begin() + static_cast<ptrdiff_t>(first), list.end());
  list.resize(first);
  return taken;
}

}  // namespace

ShapeEnv::ShapeEnv(ShapeEnvOptions options) : context_(std::make_shared<Context>(options)) {}

SymInt ShapeEnv::newSymbol(std::string name, Range range, std::optional<int64_t> example, Origin origin) {
  return context_->declare({std::move(name), {}, range, example, false, std::move(origin)});
}

SymInt ShapeEnv::newSize(int64_t example, Origin origin) {
  if (example < 0) throw InputError("a size cannot be negative");
  const ShapeEnvOptions& options = context_->options;
  if (options.specializeZeroOne && example <= 1) return example;
  if (options.duckSizing) {
    const auto [entry, isNew] = context_->symbolByExample.try_emplace(-example, context_->symbols.size());
    if (!isNew) return context_->symbols[entry->second].value;
  }
  return newSymbol(context_->unusedName('s'), {.min = options.specializeZeroOne ? 2 : 0}, example, std::move(origin));
}

SymInt ShapeEnv::newUnbacked(Range range, std::string_view reason, std::string name) {
  if (name.empty()) name = context_->unusedName('u');
  return context_->declare(
      {std::move(name), {}, range, std::nullopt, true, {context_->currentNode, std::string(reason)}});
}

SymFloat ShapeEnv::newUnbackedFloat(std::string_view reason) {
  const SymInt identity = newUnbacked({}, reason);
  context_->symbols.back().isFloat = true;
  return SymFloat(context_->intern(Kind::DataFloat, 0, detail::operandOf(identity)));
}

const std::vector<Symbol>& ShapeEnv::symbols() const { return context_->symbols; }

const Symbol* ShapeEnv::findSymbol(std::string_view name) const {
  const auto found = context_->symbolByName.find(llvm::StringRef(name));
  return found == context_->symbolByName.end() ? nullptr : &context_->symbols[found->second];
}

const Symbol* ShapeEnv::asSymbol(SymInt value) const {
  checkOwner(*context_, value.node());
  return detail::nodeOfKind(value, Kind::Symbol) ? &context_->symbols[value.node()->value] : nullptr;
}

Truth ShapeEnv::proveSymbolic(SymBool claim) const {
  checkOwner(*context_, claim.node());
  return detail::prove(claim);
}

bool ShapeEnv::tryRequire(SymBool condition, std::string_view reason) {
  if (const Truth truth = prove(condition); truth != Truth::Unknown) return truth == Truth::True;
  establish(*context_, context_->guards, condition, {context_->currentNode, std::string(reason)});
  return true;
}

void ShapeEnv::require(SymBool condition, std::string_view reason) {
  if (tryRequire(condition, reason)) return;
  throw ShapeError((reason.empty() ? "" : std::string(reason) + ": ") + toString(condition) + " cannot hold");
}

bool ShapeEnv::likely(SymBool condition) const {
  if (const Truth truth = prove(condition); truth != Truth::Unknown) return truth == Truth::True;
  if (context_->layoutConditions.contains(condition.node()))
    return !context_->brokenByExample.contains(condition.node());
  return detail::exampleOf(detail::operandOf(condition)).integer != 0;
}

bool ShapeEnv::decide(SymBool condition, std::string_view reason) {
  bool choice = likely(condition);
  if (context_->path && prove(condition) == Truth::Unknown) choice = context_->path->choose(*this, condition, choice);
  return tryRequire(choice ? condition : !condition, reason) ? choice : !choice;
}

bool ShapeEnv::decideSymbolicLayout(SymBool condition, std::string_view reason) {
  if (const Truth truth = prove(condition); truth != Truth::Unknown) return truth == Truth::True;
  const bool choice = likely(condition);
  if (context_->path) {
    bool isGuarded = true;
    forEachOpenPart(choice ? condition : !condition,
                    [&](SymBool part) { isGuarded &= context_->layoutConditions.contains(part.node()); });
    return isGuarded ? choice : context_->path->choose(*this, condition, choice);
  }
  recordLayoutGuard(*context_, choice ? condition : !condition, context_->currentNode, reason);
  return choice;
}

void ShapeEnv::limitLayout(SymBool condition, std::string_view reason) {
  if (condition.isConstant() || proves(condition) || context_->path) return;
  forEachOpenPart(condition, [&](SymBool part) {
    if (!likely(part) && context_->brokenByExample.insert(part.node()).second) context_->revise();
  });
  recordLayoutGuard(*context_, condition, context_->currentNode, reason);
}

int64_t ShapeEnv::specialize(SymInt value, std::string_view reason) {
  if (auto constant = value.constant()) return *constant;
  const SymInt simple = simplify(value);
  if (dependsOnData(simple)) throw Unsupported("it needs the value of " + toString(simple) + ", which depends on data");
  const int64_t chosen = example(simple);
  if (context_->path && !decide(simple == chosen, reason))
    throw Unsupported("it needs the value of " + toString(simple));
  if (!tryRequire(simple == chosen, reason))
    throw Unsupported("it needs the value of " + toString(simple) + ", and the guards rule out the example's");
  return chosen;
}

void ShapeEnv::promoteLayoutGuards() {
  for (const Guard& guard : context_->layoutGuards)
    if (!likely(guard.condition))
      throw Unsupported("it needs layouts, which are known only where " + toString(guard.condition));
  for (const Guard& guard : context_->layoutGuards)
    establish(*context_, context_->guards, guard.condition, guard.origin);
}

void ShapeEnv::assume(SymBool fact, std::string_view reason) {
  if (prove(fact) == Truth::False) throw ShapeError(toString(fact) + " cannot hold");
  establish(*context_, context_->facts, fact, {context_->currentNode, std::string(reason)});
}

int64_t ShapeEnv::symbolicExample(SymInt value) const {
  checkOwner(*context_, value.node());
  return detail::exampleOf(detail::operandOf(value)).integer;
}

Range ShapeEnv::range(SymInt value) const {
  checkOwner(*context_, value.node());
  const detail::Interval interval = detail::intervalOf(value);
  auto bound = [](detail::Wide end) { return detail::fits(end) ? std::optional(detail::narrow(end)) : std::nullopt; };
  return {bound(interval.lo), bound(interval.hi)};
}

SymInt ShapeEnv::simplify(SymInt value) const {
  checkOwner(*context_, value.node());
  return detail::intOf(detail::simplified(detail::operandOf(value)));
}

bool ShapeEnv::holdsUnbacked(const Node* node) const {
  checkOwner(*context_, node);
  return node && node->dependsOnData;
}

const std::vector<Guard>& ShapeEnv::recordedGuards() const { return context_->guards; }

const std::vector<Guard>& ShapeEnv::guards() const {
  std::vector<Guard> result;
  llvm::DenseMap<std::pair<const Node*, unsigned>, size_t> places;
  for (const Guard& guard : recordedGuards()) {
    const Node* node = guard.condition.node();
    const bool boundsSymbol = node && (node->kind == Kind::AtLeast || node->kind == Kind::AtMost) &&
                              node->operands()[0].node->kind == Kind::Symbol;
    size_t place = result.size();
    if (boundsSymbol)
      place = places.try_emplace({node->operands()[0].node, static_cast<unsigned>(node->kind)}, place).first->second;
    // A later bound is a tighter one, or it would have been proved. It takes the earlier one's place in the order.
    (place == result.size() ? result.emplace_back() : result[place]) = guard;
  }
  // What an earlier call returned stays valid for as long as the list is the same.
  auto isSame = [](const Guard& a, const Guard& b) {
    return a.condition.isSameAs(b.condition) && a.origin.node == b.origin.node && a.origin.reason == b.origin.reason;
  };
  if (!std::ranges::equal(result, context_->tightestGuards, isSame)) context_->tightestGuards = std::move(result);
  return context_->tightestGuards;
}

const std::vector<Guard>& ShapeEnv::facts() const { return context_->facts; }

std::vector<Guard> ShapeEnv::layoutGuards() const {
  // Simple guards go first, since they tend to imply the others. What they teach is forgotten with the scope.
  std::vector<const Guard*> order;
  for (const Guard& guard : context_->layoutGuards) order.push_back(&guard);
  llvm::stable_sort(order, [](const Guard* a, const Guard* b) {
    auto depth = [](const Guard* guard) { return guard->condition.node() ? guard->condition.node()->depth : 0; };
    return depth(a) < depth(b);
  });
  std::vector<const Guard*> needed;
  {
    const FactScope scope(*this, true);
    for (const Guard* guard : order) {
      const Truth truth = prove(guard->condition);
      if (truth != Truth::True) needed.push_back(guard);
      if (truth == Truth::Unknown) detail::learn(guard->condition);
    }
  }
  llvm::sort(needed);
  std::vector<Guard> result;
  result.reserve(needed.size());
  for (const Guard* guard : needed) result.push_back(*guard);
  return result;
}

std::span<const uint32_t> guardingNodes(const ShapeEnv& env) { return env.context().guardingNodes; }

uint64_t ShapeEnv::revision() const { return context_->revision; }

uint32_t ShapeEnv::setCurrentNode(uint32_t node) { return std::exchange(context_->currentNode, node); }

static SymScalar parseIn(const ShapeEnv& env, std::string_view text) {
  return parseExpression(text, [&](std::string_view name) -> SymScalar {
    const Symbol* symbol = env.findSymbol(name);
    if (!symbol) throw InputError("there is no symbol named " + std::string(name));
    if (!symbol->isFloat) return symbol->value;
    return SymFloat(env.context().intern(Kind::DataFloat, 0, detail::operandOf(symbol->value)));
  });
}

SymInt ShapeEnv::parse(std::string_view text) const { return asInt(parseIn(*this, text)); }

SymBool ShapeEnv::parseCondition(std::string_view text) const { return asBool(parseIn(*this, text)); }

ShapeEnv ShapeEnv::fork() const {
  ShapeEnv copy(context_->options);
  Context& context = *copy.context_;
  Substitution import(copy);
  for (const Symbol& symbol : symbols()) import(symbol.value);
  context.symbolByExample = context_->symbolByExample;
  // Everything is copied before anything is learned: a fact may rest on a guard, and must not prove it away.
  for (const Guard& guard : recordedGuards()) context.guards.push_back({import(guard.condition), guard.origin});
  for (const Guard& fact : facts()) context.facts.push_back({import(fact.condition), fact.origin});
  for (const Guard& guard : context_->layoutGuards)
    recordLayoutGuard(context, import(guard.condition), guard.origin.node, guard.origin.reason);
  for (const Guard& known : llvm::concat<const Guard>(context.guards, context.facts)) detail::learn(known.condition);
  return copy;
}

SymInt ShapeEnv::import(SymInt value) { return Substitution(*this)(value); }
SymBool ShapeEnv::import(SymBool value) { return Substitution(*this)(value); }
SymFloat ShapeEnv::import(SymFloat value) { return Substitution(*this)(value); }

FactScope::FactScope(const ShapeEnv& env, SymBool premise)
    : env_(env), premise_(premise), guards_(env.recordedGuards().size()),
      layoutGuards_(env.context().layoutGuards.size()), facts_(env.facts().size()) {
  if (env.prove(premise) == Truth::False) throw ShapeError(toString(premise) + " cannot hold");
  env.context().enterScope();
  detail::learn(premise);
}

FactScope::~FactScope() {
  if (isOpen_) leave();
}

void FactScope::leave() {
  Context& context = env_.context();
  isOpen_ = false;
  context.leaveScope();
  for (const Guard& guard : llvm::drop_begin(context.layoutGuards, layoutGuards_))
    context.layoutConditions.erase(guard.condition.node());
  context.guards.resize(guards_);
  context.layoutGuards.resize(layoutGuards_);
  context.facts.resize(facts_);
}

void FactScope::commit() {
  if (!isOpen_) return;
  Context& context = env_.context();
  const std::vector<Guard> guards = takeFrom(context.guards, guards_);
  const std::vector<Guard> facts = takeFrom(context.facts, facts_);
  const std::vector<Guard> layoutGuards(context.layoutGuards.begin() + static_cast<ptrdiff_t>(layoutGuards_),
                                        context.layoutGuards.end());
  leave();
  for (const Guard& guard : guards) establish(context, context.guards, (!premise_) | guard.condition, guard.origin);
  for (const Guard& fact : facts) establish(context, context.facts, (!premise_) | fact.condition, fact.origin);
  for (const Guard& guard : layoutGuards)
    recordLayoutGuard(context, (!premise_) | guard.condition, guard.origin.node, guard.origin.reason);
}

}  // namespace metatrace
