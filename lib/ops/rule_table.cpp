#include "metatrace/ops/rule_table.h"

#include "aten/families.h"
#include "metatrace/ops/op_call.h"
#include "metatrace/support/order_by.h"
#include "metatrace/support/text_map.h"
#include "onnx/families.h"

#include <fmt/core.h>
#include <llvm/ADT/STLExtras.h>
#include <llvm/ADT/StringRef.h>

#include <algorithm>
#include <deque>

namespace metatrace {

struct detail::Rules {
  ArgArena arena;
  std::deque<Rule> rules;
  /// Null hides a built-in rule.
  TextMap<const Rule*> byName;
  bool hasBuiltins = false;
  /// It is one of the tables of built-in rules.
  bool isShared = false;

  /// Made on first use, so that a model pays only for its own kind. Graphs point to rules until the process ends.
  template <void (*registerAll)(RuleTable&)>
  static const RuleTable& shared() {
    static const RuleTable& table = *[] {
      auto* made = new RuleTable;
      made->state_->isShared = true;
      registerAll(*made);
      for (Rule& rule : made->state_->rules) rule.isWorthCaching = rule.name.starts_with("aten.");
      return made;
    }();
    return table;
  }
};

namespace {

using detail::Rules;

const Rule* findBuiltin(std::string_view name) {
  if (name.starts_with("onnx.") || name.starts_with("com.microsoft."))
    return Rules::shared<onnx::registerAllRules>().find(name);
  const Rule* common = Rules::shared<aten::registerCommonRules>().find(name);
  return common ? common : Rules::shared<aten::registerRareRules>().find(name);
}

/// Whether the operator is PyTorch's, ONNX's or a trace's own. Those allocate only what their built-in rules state.
bool isStandard(std::string_view name) {
  constexpr std::string_view kSpaces[] = {
      "aten.",      "onnx.",     "com.microsoft.", "metatrace.", "higher_order.", "inductor.", "_c10d_functional",
      "_operator.", "builtins.", "math.",          "torch."};
  return llvm::any_of(kSpaces, [&](std::string_view space) { return name.starts_with(space); });
}

/// The `onCuda` of any other operator, until its definition says what it allocates.
struct UnstatedMemory {
  void operator()(OpCall&, Allocations&) const { OpCall::unsupported("its definition states no scratch memory"); }
};

bool isMemoryUnstated(const Rule& rule) { return rule.onCuda.target<UnstatedMemory>() != nullptr; }

/// What holds for an operator in each of its forms, and whichever function computes its results.
void copyProperties(Rule& to, const Rule& from) {
  to.onCuda = from.onCuda;
  for (const auto count : {&Rule::flops, &Rule::scratch, &Rule::bytesRead, &Rule::bytesWritten})
    to.*count = from.*count;
  to.steps = from.steps;
  to.isDifferentiable = from.isDifferentiable;
  to.effects = from.effects;
  to.isEmbedding = from.isEmbedding;
  to.devices = from.devices;
  to.hostParameters = from.hostParameters;
}

/// A rule that replaces a built-in one is still that operator's.
void inheritProperties(Rule& rule, const Rule& builtin) {
  auto haveOneName = [](const Parameter& a, const Parameter& b) { return a.name == b.name; };
  if (!std::ranges::equal(rule.schema.parameters(), builtin.schema.parameters(), haveOneName)) return;
  copyProperties(rule, builtin);
  for (const auto policy : {&Rule::cpuAutocast, &Rule::cudaAutocast})
    rule.*policy = builtin.*policy == CastPolicy::BySteps ? CastPolicy::Unknown : builtin.*policy;
}

}  // namespace

bool Rule::mayHaveEffects(std::span<const Arg> args) const {
  if (!effects.isRandom && !effects.hasSideEffects) return false;
  const std::optional<size_t> position = effects.onlyIf.empty() ? std::nullopt : schema.find(effects.onlyIf);
  if (!position) return true;
  const Arg& gate = args[*position];
  return !gate.isNumber() || gate.kind() == Arg::Kind::Complex || !asBool(gate.scalar()).isFalse();
}

const Rule& Rule::sibling(std::string_view other) const {
  const Rule* own = table ? table->byName.lookup(hashed(other)) : nullptr;
  if (const Rule* found = own ? own : RuleTable::builtin().find(other)) return *found;
  throw InputError(fmt::format("it calls {}, which has no rule", other));
}

RuleTable::RuleTable() : state_(std::make_unique<detail::Rules>()) {}
RuleTable::RuleTable(RuleTable&&) noexcept = default;
RuleTable& RuleTable::operator=(RuleTable&&) noexcept = default;
RuleTable::~RuleTable() = default;

RuleTable RuleTable::withBuiltins() {
  RuleTable rules;
  rules.state_->hasBuiltins = true;
  return rules;
}

const RuleTable& RuleTable::builtin() {
  static const auto& rules = *new RuleTable(withBuiltins());
  return rules;
}

RuleTable::Entry RuleTable::add(std::string_view name, std::string_view schema, RuleFunction function) {
  if (find(name)) throw InputError(fmt::format("there is already a rule for {}", name));
  ArgArena& arena = state_->arena;
  Rule& rule =
      state_->rules.emplace_back(Rule{arena.save(name), Schema(arena.save(schema), arena), std::move(function)});
  rule.writesData = llvm::any_of(rule.schema.parameters(), [](const Parameter& each) { return each.isMutated; });
  rule.devices = name.starts_with("aten.") ? DevicePolicy::Same : DevicePolicy::Mixed;
  rule.table = state_.get();
  if (!state_->isShared || !isStandard(name)) rule.onCuda = UnstatedMemory();
  if (const Rule* builtin = state_->hasBuiltins ? findBuiltin(name) : nullptr) inheritProperties(rule, *builtin);
  state_->byName[hashed(rule.name)] = &rule;
  return {*this, rule};
}

RuleTable::Entry RuleTable::add(std::string_view name, std::string_view schema) {
  return add(name, schema, [](OpCall&) { throw Unsupported("it can be inferred only as a node of a graph"); });
}

void RuleTable::remove(std::string_view name) { state_->byName[hashed(state_->arena.save(name))] = nullptr; }

const Rule* RuleTable::find(std::string_view name) const {
  if (!state_->byName.empty())
    if (const auto own = state_->byName.find(hashed(name)); own != state_->byName.end()) return own->second;
  return state_->hasBuiltins ? findBuiltin(name) : nullptr;
}

std::vector<const Rule*> RuleTable::all() const {
  std::vector<const Rule*> rules;
  for (const auto& [name, rule] : state_->byName)
    if (rule) rules.push_back(rule);
  if (state_->hasBuiltins)
    for (const RuleTable* shared :
         {&Rules::shared<aten::registerCommonRules>(), &Rules::shared<aten::registerRareRules>(),
          &Rules::shared<onnx::registerAllRules>()})
      for (const auto& [name, rule] : shared->state_->byName)
        if (!state_->byName.count(name)) rules.push_back(rule);
  llvm::sort(rules, orderBy(&Rule::name));
  return rules;
}

Rule& RuleTable::Entry::derive(std::string_view name, std::string_view schema, Rule::Form form, Writing writing) {
  Rule& derived = table_.add(name, schema, rule_.function).rule_;
  derived.form = form;
  derived.writing = writing;
  copyProperties(derived, rule_);
  forms_.push_back(&derived);
  return derived;
}

RuleTable::Entry& RuleTable::Entry::inPlace(Writing writing, std::string_view name) {
  llvm::StringRef parameters = llvm::StringRef(rule_.schema.text()).rsplit(" -> ").first;
  if (!parameters.consume_front("(Tensor "))
    throw InputError(fmt::format("{} has no in-place form: its first parameter is not a tensor", rule_.name));
  const std::string schema = "(Tensor(a!) " + parameters.str() + " -> Tensor(a!)";
  const std::string usual = std::string(rule_.name).insert(rule_.name.rfind('.'), "_");
  derive(name.empty() ? usual : name, schema, Rule::Form::InPlace, writing);
  return *this;
}

RuleTable::Entry& RuleTable::Entry::out(std::string_view overload, Writing writing,
                                        std::initializer_list<std::string_view> destinations) {
  const std::vector<Parameter>& parameters = rule_.schema.parameters();
  std::string schema = llvm::StringRef(rule_.schema.text()).rsplit(") -> ").first.str();
  if (parameters.empty() || !parameters.back().isKeywordOnly) schema += parameters.empty() ? "*" : ", *";
  std::string returns;
  char alias = 'a';
  for (const std::string_view destination : destinations) {
    const std::string type = std::string("Tensor(") + alias++ + "!)";
    (schema += ", " + type + " ") += destination;
    returns += returns.empty() ? type : ", " + type;
  }
  schema += destinations.size() == 1 ? ") -> " + returns : ") -> (" + returns + ")";
  const std::string name = std::string(rule_.name.substr(0, rule_.name.rfind('.') + 1)).append(overload);
  derive(name, schema, Rule::Form::Out, writing).destinations = destinations.size();
  return *this;
}

template <class Field>
RuleTable::Entry& RuleTable::Entry::set(Field Rule::*field, const Field& value) {
  for (Rule* form : forms_) form->*field = value;
  return *this;
}

RuleTable::Entry& RuleTable::Entry::nonDifferentiable() { return set(&Rule::isDifferentiable, false); }
RuleTable::Entry& RuleTable::Entry::effects(Effects effects) {
  if (!effects.onlyIf.empty() && !rule_.schema.find(effects.onlyIf))
    throw InputError(fmt::format("{} has no parameter '{}'", rule_.name, effects.onlyIf));
  return set(&Rule::effects, effects);
}
RuleTable::Entry& RuleTable::Entry::cost(const CountFunction& flops) { return set(&Rule::flops, flops); }

RuleTable::Entry& RuleTable::Entry::onCuda(const AllocationFunction& allocations) {
  return set(&Rule::onCuda, allocations);
}

RuleTable::Entry& RuleTable::Entry::scratch(const CountFunction& bytes) {
  // A replacement that states its scratch memory is a kernel, and no longer the composite that it replaces.
  if (hasInheritedSteps_) steps(nullptr);
  if (bytes && isMemoryUnstated(rule_)) onCuda(nullptr);
  return set(&Rule::scratch, bytes);
}

RuleTable::Entry& RuleTable::Entry::steps(const RuleFunction& steps) {
  hasInheritedSteps_ = false;
  return set(&Rule::steps, steps);
}

RuleTable::Entry& RuleTable::Entry::traffic(const CountFunction& bytesRead, const CountFunction& bytesWritten) {
  return set(&Rule::bytesRead, bytesRead).set(&Rule::bytesWritten, bytesWritten);
}

RuleTable::Entry& RuleTable::Entry::autocast(CastPolicy cpu, CastPolicy cuda) {
  if ((cpu == CastPolicy::Float32Result || cuda == CastPolicy::Float32Result) && !rule_.schema.find("dtype"))
    throw InputError(fmt::format("autocast cannot set the dtype of {}: it has no such parameter", rule_.name));
  rule_.cpuAutocast = cpu;
  rule_.cudaAutocast = cuda;
  return *this;
}

RuleTable::Entry& RuleTable::Entry::devices(DevicePolicy policy,
                                            std::initializer_list<std::string_view> hostParameters) {
  uint64_t bits = 0;
  for (const std::string_view name : hostParameters) {
    const std::optional<size_t> position = rule_.schema.find(name);
    if (!position) throw InputError(fmt::format("{} has no parameter '{}'", rule_.name, name));
    bits |= uint64_t{1} << *position;
  }
  return set(&Rule::devices, policy).set(&Rule::hostParameters, bits);
}

RuleTable::Entry& RuleTable::Entry::region(Region region) {
  const std::vector<Parameter>& parameters = rule_.schema.parameters();
  auto require = [&](bool condition, std::string_view need) {
    if (!condition) throw InputError(fmt::format("the region of {} needs {}", rule_.name, need));
  };
  auto isList = [&](size_t position) { return position < parameters.size() && parameters[position].isList; };
  const size_t last = parameters.size() - 1;
  const bool isOnce = region.kind == Region::Kind::Once;
  require(isOnce || (region && region.function), "a kind and a function");
  require(!isOnce || (region.body < parameters.size() && !isList(region.body) && isList(region.operands)),
          "a parameter for its body, and a list for the body's operands");
  require(!region.isVariadic || isList(last), "a list as its last parameter");
  require(region.kind != Region::Kind::Call ||
              (isList(last) && isList(last - 1) && last >= 2 && parameters[last - 2].type == Parameter::Type::String),
          "a string and two lists as its last parameters");
  if (isMemoryUnstated(rule_)) onCuda(nullptr);
  rule_.region = std::move(region);
  return *this;
}

RuleTable::Entry& RuleTable::Entry::embedding() { return set(&Rule::isEmbedding, true); }

RuleTable::Entry& RuleTable::Entry::keepsData() {
  rule_.writesData = false;
  return *this;
}

}  // namespace metatrace
