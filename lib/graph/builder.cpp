#include "metatrace/graph/builder.h"

#include "diagnostics.h"
#include "markers.h"
#include "metatrace/ops/fixed_lists.h"
#include "metatrace/support/interruption.h"
#include "metatrace/support/text_map.h"
#include "metatrace/symbolic/substitution.h"

#include <fmt/core.h>
#include <llvm/ADT/DenseSet.h>
#include <llvm/ADT/STLExtras.h>
#include <llvm/ADT/SmallVector.h>
#include <llvm/ADT/StringRef.h>

namespace metatrace {
namespace {

void locateValues(Graph& graph) {
  for (BlockId block = 0; block < graph.blocks.size(); ++block) {
    for (const ValueId input : graph.blocks[block].inputs) graph.values[input].block = block;
    for (const NodeId id : graph.blocks[block].calls)
      forEachValue(graph.nodes[id].outputs, [&](ValueId value) {
        graph.values[value].definition = id;
        graph.values[value].block = block;
      });
  }
}

bool isGradient(const OutputRole& role) { return role.kind.starts_with("gradient_to_"); }

void markGradients(Graph& graph) {
  for (const auto& [role, output] : llvm::zip(graph.outputRoles, graph.top().outputs))
    if (isGradient(role) && output.kind() == Arg::Kind::Value && graph.values[output.value()].definition != kNoId)
      graph.values[output.value()].mark = Input::Kind::Gradient;
}

/// The records bind the symbols that the frontend has not.
void completeDataBindings(Graph& graph) {
  llvm::DenseSet<const detail::Node*> stated;
  for (const DataBinding& binding : graph.dataBindings) stated.insert(binding.symbol.node());
  for (const DataBinding& binding : bindingsInRecords(graph))
    if (!stated.contains(binding.symbol.node())) graph.dataBindings.push_back(binding);
  llvm::stable_sort(graph.dataBindings, [](const DataBinding& a, const DataBinding& b) { return a.value < b.value; });
}

}  // namespace

std::vector<DataBinding> bindingsInRecords(const Graph& graph) {
  std::vector<DataBinding> bindings;
  if (llvm::none_of(graph.env.symbols(), [](const Symbol& symbol) { return symbol.isUnbacked; })) return bindings;
  llvm::DenseSet<const Symbol*> bound;
  for (ValueId value = 0; value < graph.values.size(); ++value) {
    auto consider = [&](SymInt size, int64_t dim) {
      const Symbol* symbol = graph.env.asSymbol(size);
      if (symbol && symbol->isUnbacked && bound.insert(symbol).second) bindings.push_back({size, value, dim});
    };
    const Record* record = graph.recordOf(value);
    if (const auto* tensor = std::get_if<TensorRecord>(record))
      for (const auto& size : llvm::enumerate(tensor->meta.sizes)) consider(size.value(), size.index());
    if (const auto* integer = std::get_if<SymInt>(std::get_if<SymScalar>(record))) consider(*integer, -1);
    if (const auto* truth = std::get_if<SymBool>(std::get_if<SymScalar>(record)))
      for (const SymInt symbol : freeSymbols(*truth))
        if (const Range range = graph.env.asSymbol(symbol)->range;
            range.min == 0 && range.max == 1 && truth->isSameAs(symbol == 1))
          consider(symbol, -1);
  }
  return bindings;
}

Modes modesAt(const CallSite& site, const Target& target) {
  return {.isGradEnabled = site.isGradEnabled,
          .cpuAutocast = site.cpuAutocast,
          .cudaAutocast = site.cudaAutocast,
          .guardsRanks = currentModes().guardsRanks,
          .target = target,
          .cachesCasts = site.castCache != 0 || (!site.cpuAutocast && !site.cudaAutocast),
          .isInAutocastBlock = site.castCache != 0,
          .defaultDType = site.defaultDType};
}

CallSite siteOf(const Node& node) {
  return {node.location, node.isGradEnabled, node.cpuAutocast, node.cudaAutocast,
          node.phase,    node.stream,        node.castCache,   node.defaultDType};
}

struct GraphBuilder::State {
  struct OpenBlock {
    BlockId id;
    TextMap<ValueId> names = TextMap<ValueId>();
  };

  /// A variadic region's last parameter collects the arguments that remain, unless it is given by name.
  std::span<const NamedArg> packOperands(const Schema& schema, std::span<const NamedArg> args) {
    const size_t fixed = schema.parameters().size() - 1;
    auto isPacked = [&](const NamedArg& arg) {
      return arg.name == schema.parameters().back().name && arg.value.isList();
    };
    if (args.size() < fixed || llvm::any_of(args, isPacked)) return args;
    const std::span<Arg> operands = graph->arena.allocate(args.size() - fixed);
    for (size_t i = 0; i < operands.size(); ++i) operands[i] = args[fixed + i].value;
    packed.assign(args.begin(), args.begin() + static_cast<ptrdiff_t>(fixed));
    packed.push_back({{}, Arg::ofList(operands)});
    return packed;
  }

  /// What follows an operator's name is its arguments, unless the wrapper's own are given by name.
  std::span<const NamedArg> packCall(const Schema& schema, std::span<const NamedArg> args) {
    const size_t fixed = schema.parameters().size() - 2;
    if (args.size() < fixed || !args.front().name.empty()) return args;
    ArgArena& arena = graph->arena;
    llvm::SmallVector<Arg, 8> positional;
    llvm::SmallVector<Arg, 8> named;
    for (const auto& [name, value] : args.subspan(fixed)) {
      if (name.empty())
        positional.push_back(value);
      else
        named.push_back(Arg::ofList(arena.save({{Arg(arena.save(name)), value}})));
    }
    packed.assign(args.begin(), args.begin() + static_cast<ptrdiff_t>(fixed));
    packed.push_back({{}, Arg::ofList(arena.save(positional))});
    packed.push_back({{}, Arg::ofList(arena.save(named))});
    return packed;
  }

  void bindArguments(Node& node, std::span<const NamedArg> args) const {
    const std::span<Arg> bound = graph->arena.allocate(node.schema->parameters().size());
    try {
      node.schema->bind(args, bound);
    } catch (const InputError& error) {
      throw malformedNode(node, error.what());
    }
    for (size_t i = 0; i < bound.size(); ++i)
      bound[i] = expandLoneItem(node.schema->parameters()[i], bound[i], graph->arena);
    node.args = bound;
  }

  const RuleTable& rules;
  Graph* graph;
  std::vector<OpenBlock> open = {};
  std::vector<NamedArg> packed = {};
  Markers markers = {};
  llvm::DenseSet<const detail::Node*> choices = llvm::DenseSet<const detail::Node*>();
};

GraphBuilder::GraphBuilder(const RuleTable& rules, ShapeEnv env)
    : graph_(std::make_shared<Graph>()), state_(new State{rules, graph_.get()}) {
  graph_->env = std::move(env);
  beginBlock();
}

GraphBuilder::~GraphBuilder() = default;

void GraphBuilder::reserve(size_t nodes, size_t values, size_t records) {
  graph_->nodes.reserve(nodes);
  graph_->values.reserve(values);
  graph_->records.reserve(records);
}

BlockId GraphBuilder::beginBlock() {
  if (state_->open.size() > kDeepestSubgraph) throw InputError("subgraphs are nested more than 64 deep");
  state_->open.push_back({static_cast<BlockId>(graph_->blocks.size())});
  graph_->blocks.emplace_back();
  return state_->open.back().id;
}

void GraphBuilder::endBlock(std::vector<Arg> outputs) {
  if (state_->open.size() == 1) throw InputError("no subgraph is open");
  graph_->blocks[state_->open.back().id].outputs = std::move(outputs);
  state_->open.pop_back();
}

void GraphBuilder::setBlocks(std::vector<Block> blocks) {
  if (blocks.empty()) throw InputError("it has no top block");
  for (Block& block : blocks) block.calls = block.nodes;
  graph_->blocks = std::move(blocks);
}

ValueId GraphBuilder::addUnscopedValue(std::string_view name) {
  graph_->values.push_back({arena().save(name)});
  return graph_->values.size() - 1;
}

void GraphBuilder::rename(ValueId value, std::string_view name) { graph_->values[value].name = arena().save(name); }

ValueId GraphBuilder::addValue(std::string_view name) {
  const auto value = static_cast<ValueId>(graph_->values.size());
  name = arena().save(name);
  if (!state_->open.back().names.try_emplace(hashed(name), value).second)
    throw InputError(fmt::format("two values are named {}", name));
  graph_->values.push_back({name});
  return value;
}

ValueId GraphBuilder::addInput(std::string_view name, Input details) {
  const ValueId value = details.value = addValue(name);
  addInputTo(state_->open.back().id, std::move(details));
  return value;
}

void GraphBuilder::addInputTo(BlockId block, Input details) {
  graph_->blocks[block].inputs.push_back(details.value);
  if (block == kTopBlock) graph_->inputs.push_back(std::move(details));
}

void GraphBuilder::describeInput(size_t position, Input details) {
  details.value = graph_->inputs[position].value;
  graph_->inputs[position] = std::move(details);
}

std::optional<ValueId> GraphBuilder::find(std::string_view name) const {
  const auto& names = state_->open.back().names;
  const auto found = names.find(hashed(name));
  return found == names.end() ? std::nullopt : std::optional(found->second);
}

uint32_t GraphBuilder::addRecord(Record record) {
  graph_->records.push_back(std::move(record));
  return graph_->records.size() - 1;
}

const Rule* GraphBuilder::findRule(std::string_view op) const { return state_->rules.find(op); }

NodeId GraphBuilder::addCall(std::string_view op, std::span<const NamedArg> args, std::span<const Arg> outputs,
                             const CallSite& site, std::string_view name) {
  const Rule* rule = state_->rules.find(op);
  if (!rule) return addOpaqueCall(op, args, outputs, site, name);
  const bool wrapsCall = rule->region.kind == Region::Kind::Call;
  std::span<const NamedArg> given = args;
  if (rule->region.isVariadic) given = state_->packOperands(rule->schema, args);
  if (wrapsCall) given = state_->packCall(rule->schema, args);
  auto isDeclared = [&](const NamedArg& arg) { return arg.name.empty() || rule->schema.find(arg.name); };
  if (!llvm::all_of(wrapsCall ? given : args, isDeclared)) return addOpaqueCall(op, args, outputs, site, name);

  Node node{.op = rule->name,
            .name = name.empty() ? graph_->usualName(outputs) : name,
            .location = site.location,
            .rule = rule,
            .schema = &rule->schema};
  state_->bindArguments(node, given);
  if (wrapsCall) node.callee = state_->rules.find(calleeIn(node.args));
  return append(node, outputs, site, name);
}

NodeId GraphBuilder::addOpaqueCall(std::string_view op, std::span<const NamedArg> args, std::span<const Arg> outputs,
                                   const CallSite& site, std::string_view name) {
  const std::span<Arg> values = arena().allocate(args.size());
  const std::span<Arg> names = arena().allocate(args.size());
  for (size_t i = 0; i < args.size(); ++i) {
    values[i] = args[i].value;
    names[i] = Arg(arena().save(args[i].name));
  }
  return append({.op = arena().save(op), .name = {}, .location = {}, .args = values, .argNames = names}, outputs, site,
                name);
}

NodeId GraphBuilder::addCallLike(const Node& like, std::span<const Arg> args, std::span<const Arg> outputs,
                                 const CallSite& site, std::string_view name) {
  if (!like.isCall() || args.size() != like.args.size())
    throw InputError("a call can only be like another call with as many arguments");
  Node node = like;
  node.args = args;
  if (!like.schema) {
    const std::span<Arg> names = arena().allocate(args.size());
    for (size_t i = 0; i < names.size(); ++i) names[i] = Arg(arena().save(like.argName(i)));
    node.op = arena().save(like.op);
    node.argNames = names;
  }
  return append(node, outputs, site, name);
}

NodeId GraphBuilder::append(Node node, std::span<const Arg> outputs, const CallSite& site, std::string_view name) {
  checkInterruption();
  if (graph_->callCount == kMostNodes) throw InputError("the graph has more than 2,000,000 nodes");
  const std::string_view usual = graph_->usualName(outputs);
  node.name = name.empty() || name == usual ? usual : arena().save(name);
  node.outputs = arena().save(outputs);
  node.location = site.location;
  node.isGradEnabled = site.isGradEnabled;
  node.castCache = site.castCache;
  node.cpuAutocast = site.cpuAutocast;
  node.cudaAutocast = site.cudaAutocast;
  node.phase = site.phase;
  node.stream = site.stream;
  node.defaultDType = site.defaultDType;

  const auto id = static_cast<NodeId>(graph_->callCount++);
  graph_->nodes.push_back(node);
  Block& block = graph_->blocks[state_->open.back().id];
  block.nodes.push_back(id);
  block.calls.push_back(id);
  return id;
}

void GraphBuilder::setOutputs(NodeId call, std::span<const Arg> outputs) {
  Node& node = graph_->nodes[call];
  node.outputs = arena().save(outputs);
  if (node.name.empty()) node.name = graph_->usualName(outputs);
}

void GraphBuilder::removeLastCall() {
  Block& block = graph_->blocks[state_->open.back().id];
  if (block.calls.empty() || block.calls.back() + 1 != graph_->callCount)
    throw InputError("the last call is not in the open block");
  block.nodes.pop_back();
  block.calls.pop_back();
  graph_->nodes.pop_back();
  --graph_->callCount;
}

void GraphBuilder::replaceOperator(NodeId call, std::string_view op) {
  Node& node = graph_->nodes[call];
  const Rule* rule = findRule(op);
  if (!rule || !node.schema || rule->schema.parameters().size() != node.args.size())
    throw InputError(fmt::format("{} cannot take the place of {}", op, node.op));
  node.op = rule->name;
  node.rule = rule;
  node.schema = &rule->schema;
}

void GraphBuilder::addCheck(SymBool condition, const Origin& origin, std::optional<size_t> afterCalls) {
  state_->markers.addCheck(afterCalls.value_or(graph_->top().calls.size()), condition, arena().save(origin.reason),
                           origin.node);
}

void GraphBuilder::drop(ValueId value, std::optional<size_t> afterCalls) {
  state_->markers.drop(afterCalls.value_or(graph_->top().calls.size()), value);
}

void GraphBuilder::addLayoutChoice(Guard choice) {
  if (choice.condition.isConstant() || state_->choices.insert(choice.condition.node()).second)
    graph_->layoutChoices.push_back(std::move(choice));
}

void GraphBuilder::addOutputRole(OutputRole role) {
  graph_->outputRoles.push_back({arena().save(role.kind), arena().save(role.target)});
}

void GraphBuilder::findBackwardPass(std::span<const Arg> outputs) {
  if (graph_->outputRoles.size() != outputs.size() || llvm::none_of(graph_->outputRoles, isGradient)) return;
  llvm::DenseSet<ValueId> results;
  for (size_t i = 0; i < outputs.size(); ++i)
    if (!isGradient(graph_->outputRoles[i]) && graph_->outputRoles[i].kind != "token")
      forEachValue(outputs.subspan(i, 1), [&](ValueId value) { results.insert(value); });
  // The calls of a subgraph come just before the one that takes it.
  for (Node& node : llvm::reverse(graph_->nodes)) {
    bool isForward = false;
    forEachValue(node.outputs, [&](ValueId value) { isForward |= results.contains(value); });
    if (isForward) return;
    node.phase = Phase::Backward;
  }
}

std::shared_ptr<const Graph> GraphBuilder::finish(std::vector<Arg> outputs) {
  if (state_->open.size() > 1) throw InputError("a subgraph is still open");
  graph_->blocks[kTopBlock].outputs = std::move(outputs);
  locateValues(*graph_);
  markGradients(*graph_);
  completeDataBindings(*graph_);
  state_->markers.insertInto(*graph_);
  return std::move(graph_);
}

}  // namespace metatrace
